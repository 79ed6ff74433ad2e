// Each failure names its file and its cause, and leaves the namespace as it was.
#include <sys/resource.h>
#include <unistd.h>

#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

class Failure : public testing::Test {
 protected:
  std::string errorOf(const std::string& name) {
    const std::size_t before = space_.libraries().size();
    try {
      space_.load(name, Scope::Global);
    } catch (const LoadError& error) {
      EXPECT_EQ(space_.libraries().size(), before);
      return error.what();
    }
    return "(loaded)";
  }

  std::string errorOfContents(const std::string& contents) {
    std::string message = errorOf(folder_.write("libbad.so", contents));
    EXPECT_TRUE(mentions(message, {"cannot load " + folder_.path() + "/libbad.so: "}));
    EXPECT_FALSE(contains(readFile("/proc/self/maps"), "libbad.so"));
    return message;
  }

  std::string forOtherMachine(const std::string& contents) const {
    const bool onArm = detail::kArch.machine == EM_AARCH64;
    return patched<Elf64_Half>(contents, offsetof(Elf64_Ehdr, e_machine),
                               onArm ? EM_X86_64 : EM_AARCH64);
  }

  Namespace space_{defaultOptions()};
  TemporaryFolder folder_;
  const ParsedFile good_{fixture("services")};
};

TEST_F(Failure, MissingFiles) {
  EXPECT_TRUE(mentions(errorOf("/nowhere/libx.so"), {"/nowhere/libx.so", "No such file"}));
  EXPECT_TRUE(mentions(errorOf("libnowhere.so"), {"libnowhere.so", "No such file", "/usr/lib"}));
  EXPECT_TRUE(mentions(errorOf(fixture("with_runpath")),
                       {"cannot load libinner.so (needed by " + fixture("middle", "common/sub")}));
  EXPECT_TRUE(mentions(errorOf(folder_.path()), {"not a regular file"}));
  EXPECT_TRUE(mentions(errorOf(""), {"empty"}));
}

TEST_F(Failure, FilesThatAreNoLibraries) {
  EXPECT_TRUE(mentions(errorOfContents(""), {"it is empty"}));
  EXPECT_TRUE(mentions(errorOfContents("INPUT(libfoo.so.1)"), {"not an ELF file"}));
  for (const std::size_t size : {20, 100, 3000}) {
    EXPECT_TRUE(mentions(errorOfContents(good_.contents.substr(0, size)), {"truncated"}));
  }
  EXPECT_TRUE(mentions(errorOf("/proc/self/exe"), {"it is a program"}));
}

TEST_F(Failure, WrongArchitecture) {
  EXPECT_TRUE(mentions(errorOfContents(forOtherMachine(good_.contents)),
                       {"it is built for ", ", and this process is ", "x86-64", "aarch64"}));
  NamespaceOptions options;
  options.executable = folder_.write("python", forOtherMachine(good_.contents));
  EXPECT_TRUE(mentions(inChild([&] { Namespace space(options); }),
                       {options.executable, "x86-64", "aarch64"}));
}

TEST_F(Failure, SearchPassesOverTheWrongArchitectureAndThenBlamesIt) {
  const std::string wrong = folder_.write("libbottom.so", forOtherMachine(good_.contents));
  NamespaceOptions options;
  options.environment = {{"LD_LIBRARY_PATH=" + folder_.path()}};
  EXPECT_EQ(inChild([&] { Namespace(options).load(fixture("left")); }),
            "constructing bottom\nconstructing left\nexit 0");
  EXPECT_TRUE(mentions(inChild([&] { Namespace(options).load("libbottom.so"); }),
                       {wrong, "x86-64", "aarch64"}));
}

TEST_F(Failure, BadRelocations) {
  const std::size_t first = good_.offsetOf(good_.dynamic.pltRelocations.data());
  const std::size_t type = first + offsetof(Elf64_Rela, r_info);
  for (const detail::RelocationType& each : detail::kArch.relocations) {
    if (each.kind != Kind::Unsupported) continue;
    EXPECT_TRUE(mentions(errorOfContents(patched(good_.contents, type, each.number)), {each.name}));
  }
  EXPECT_TRUE(mentions(errorOfContents(patched(good_.contents, type, 9999)), {"type 9999"}));
  EXPECT_TRUE(mentions(errorOfContents(patched(good_.contents, type + 4, ~0U)), {"symbol index"}));
  for (const std::uint64_t place : {std::uint64_t{0}, ~std::uint64_t{3}}) {
    EXPECT_TRUE(mentions(errorOfContents(patched(good_.contents, first, place)), {"outside"}));
  }
}

TEST_F(Failure, MissingVersion) {
  const ParsedFile consumer(fixture("consumer", variants().front()));
  const ParsedFile provider(fixture("provider", variants().front()));
  const std::size_t name = provider.offsetOf(provider.dynamic.symbols.versions.at(3).name);
  const std::string old = folder_.write("libprovider.so", patched(provider.contents, name, 'X'));
  folder_.write("libshared.so", readFile(fixture("shared")));
  EXPECT_TRUE(mentions(errorOf(folder_.write("libconsumer.so", consumer.contents)),
                       {"libconsumer.so", "needs version TWO", old}));
}

TEST_F(Failure, RollsBackWithoutRunningAnything) {
  const std::string output = inChild([&] {
    dprintf(STDOUT_FILENO, "%s\n", errorOf(fixture("unresolved")).c_str());
    // The unique symbols of the failed load must be forgotten, and all of it can be loaded later.
    if (space_.load(fixture("unique_b")).symbol<int()>("advanceUnique")() != 101) _exit(1);
    space_.load(fixture("late"), Scope::Global);
    space_.load(fixture("unresolved"));
    _exit(HasFailure());
  });
  EXPECT_EQ(output,
            "cannot load " + fixture("unresolved") +
                ": undefined symbol: lateSum\nconstructing bottom\nconstructing left\nexit 0");
}

TEST_F(Failure, CallingAnUndefinedFunctionEndsTheProcessAsGlibcDoes) {
  const Library lazy = space_.load(fixture("lazy"), Scope::Local, Binding::Lazy);
  EXPECT_TRUE(mentions(inChild(lazy.symbol<double()>("callLate")),
                       {"liblazy.so: undefined symbol: lateSum", "exit 127"}));
}

TEST_F(Failure, MissingSymbol) {
  const Library library = space_.load(fixture("late"));
  EXPECT_EQ(library.findSymbol("nowhere"), nullptr);
  EXPECT_TRUE(
      mentions(inChild([&] { library.symbol<int>("nowhere"); }), {"liblate.so", "nowhere"}));
}

TEST_F(Failure, StaticTlsRunsOut) {
  EXPECT_TRUE(mentions(errorOf(fixture("large_static_tls")),
                       {"liblarge_static_tls.so", "glibc.rtld.optional_static_tls"}));
}

TEST_F(Failure, AnExecutableStackIsRefusedOnlyIfItIsUsed) {
  EXPECT_EQ(errorOf(fixture("asks_for_stack")), "(loaded)");
#ifndef __clang__  // which has no nested functions
  EXPECT_TRUE(mentions(errorOf(fixture("nested")), {"libnested.so", "executable stack"}));
#endif
}

TEST_F(Failure, DescriptorsRunOut) {
  const std::string output = inChild([&] {
    const rlimit none = {0, 0};
    setrlimit(RLIMIT_NOFILE, &none);
    space_.load("libnowhere.so");
  });
  EXPECT_TRUE(mentions(output, {"libnowhere.so", "Too many open files"}));
}

}  // namespace
}  // namespace pyplex::loader::test
