// What only aarch64 has, where a comparison with glibc's transcript would not show a wrong port.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

TEST(Aarch64, AResolverGetsBothArguments) {
  const std::string transcript = underOurs(fixture("architecture"), "resolverArguments");
  EXPECT_TRUE(mentions(transcript, {"ok: seenFirst", "ok: seenSize", "exit 0"}));
}

TEST(Aarch64, BindingLateKeepsTheRegistersOfTheVariantPcs) {
  ASSERT_TRUE(ParsedFile(fixture("caller")).has(Kind::PltEntry, "variantPcs"));
  Namespace space;
  const Library caller = space.load(fixture("caller"), Scope::Local, Binding::Lazy);
  space.load(fixture("architecture"), Scope::Global);
  EXPECT_EQ(caller.symbol<long()>("callLateVariantPcs")(), 15 + 9);
}

// Linkers leave these addends at 0, so they are written into a copy.
TEST(Aarch64, GotAndPltEntriesTakeTheirAddends) {
  const ParsedFile original(fixture("caller"));
  std::string contents = original.contents;
  for (const Elf64_Rela* relocation :
       {original.find(Kind::GotEntry, "pair"), original.find(Kind::PltEntry, "twoEntries")}) {
    ASSERT_NE(relocation, nullptr);
    contents = patched<Elf64_Sxword>(contents, original.offsetOf(&relocation->r_addend), 8);
  }
  TemporaryFolder folder;
  const std::string path = folder.write("libaddends.so", contents);

  Namespace space;
  space.load(fixture("architecture"), Scope::Global);
  const Library ours = space.load(path);
  EXPECT_EQ(ours.symbol<long()>("readThroughGot")(), 2);
  EXPECT_EQ(ours.symbol<long()>("callThroughPlt")(), 2);

  const auto underGlibcToo = [&] {
    dlopen(fixture("architecture").c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    const auto call = [&](const char* name) {
      return reinterpret_cast<int (*)()>(dlsym(library, name))();
    };
    _exit(10 * call("readThroughGot") + call("callThroughPlt"));
  };
  EXPECT_EQ(inChild(underGlibcToo), "exit 22");
}

TEST(Aarch64, BranchTargetsAreCheckedWhereTheCpuCan) {
  const bool cpuHasBti = (getauxval(AT_HWCAP2) >> 17 & 1) != 0;
  if (cpuHasBti) std::cout << "This CPU enforces BTI\n";
  const std::string outcome = inChild([] {
    const auto function =
        Namespace().load(fixture("architecture")).symbol<int()>("withoutLandingPad");
    signal(SIGILL, _exit);
    function();
    _exit(0);
  });
  EXPECT_EQ(outcome, "exit " + std::to_string(cpuHasBti ? SIGILL : 0));
}

}  // namespace
}  // namespace pyplex::loader::test
