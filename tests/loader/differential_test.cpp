// Runs the fixtures' scenarios under glibc's loader and under ours. Each test first checks that its
// fixture really holds what it is meant to cover, since toolchains like to optimise that away.
#include "tests/loader/support.h"

// Interposes on libc's, as a preloaded malloc would.
extern "C" [[gnu::visibility("default")]] long a64l(const char*) noexcept { return 1234; }

namespace pyplex::loader::test {
namespace {

std::string nameOf(const testing::TestParamInfo<std::string>& info) { return info.param; }

class Matrix : public testing::TestWithParam<std::string> {
 protected:
  bool is(const char* word) const { return contains(GetParam(), word); }

  bool usesDialect(const ParsedFile& file, const std::string& symbol) const {
    return is("descriptor")
               ? file.has(Kind::TlsDescriptor, symbol)
               : file.has(Kind::TlsModule, symbol) && file.has(Kind::TlsOffset, symbol);
  }

  const std::string consumer_ = fixture("consumer", GetParam());
  const ParsedFile file_{consumer_};
};

TEST_P(Matrix, Relocations) {
  EXPECT_TRUE(file_.has(Kind::Absolute, "table"));
  EXPECT_TRUE(file_.has(Kind::GotEntry, "absentData"));
  EXPECT_TRUE(file_.has(is("noplt") ? Kind::GotEntry : Kind::PltEntry, "callGuarded"));
  EXPECT_TRUE(is("relr") ? file_.dynamic.packedRelocations.size() > 2 : file_.has(Kind::Relative));
  EXPECT_EQ(file_.dynamic.symbols.gnu.buckets.empty(), is("sysv"));
  expectSameAsGlibc(consumer_, "relocations");
}

TEST_P(Matrix, SymbolVersions) {
  const ParsedFile provider(fixture("provider", GetParam()));
  EXPECT_TRUE(provider.dynamic.symbols.satisfies("TWO"));
  EXPECT_FALSE(provider.dynamic.symbols.satisfies("THREE"));
  expectSameAsGlibc(consumer_, "versions");
}

TEST_P(Matrix, Ifuncs) {
  EXPECT_TRUE(file_.has(Kind::Indirect));
  EXPECT_TRUE(file_.has(Kind::Absolute, "chosen"));
  expectSameAsGlibc(consumer_, "ifuncs");
}

TEST_P(Matrix, ThreadLocals) {
  EXPECT_TRUE(usesDialect(file_, "providerNumber"));
  const ParsedFile provider(fixture("provider", GetParam()));
  EXPECT_TRUE(provider.has(Kind::TlsDescriptor, "consumerNumber") ||
              provider.has(Kind::TlsModule, "consumerNumber"));
  if (is("mixed")) {
    EXPECT_FALSE(usesDialect(provider, "consumerNumber"));
  }
  expectSameAsGlibc(consumer_, "threadLocals");
}

TEST_P(Matrix, ThreadLocalsThatGlibcOwns) {
  EXPECT_TRUE(usesDialect(file_, "sharedDynamic"));
  expectSameAsGlibc(consumer_, "foreignTls");
}

// glibc gives null only with descriptors, so there is nothing to compare in the other dialect.
TEST_P(Matrix, UndefinedWeakThreadLocal) {
  EXPECT_TRUE(usesDialect(file_, "absentThreadLocal"));
  EXPECT_EQ(underOurs(consumer_, "undefinedWeakTls"), "ok: address == 0\nexit 0");
}

TEST_P(Matrix, InitialExecTls) {
  const std::string library = fixture("static_tls", GetParam());
  EXPECT_TRUE(ParsedFile(library).has(Kind::TlsStatic, "fixedNumber"));
  EXPECT_TRUE(ParsedFile(library).has(Kind::TlsStatic, "sharedFixed"));
  expectSameAsGlibc(library, "staticTls");
}

TEST_P(Matrix, CppRuntime) {
  for (const char* scenario : {"exceptions", "threadLocalDestructors", "backtraces"}) {
    expectSameAsGlibc(fixture("exceptions", GetParam()), scenario);
  }
}

INSTANTIATE_TEST_SUITE_P(, Matrix, testing::ValuesIn(variants()), nameOf);

std::vector<std::string> dlScenarios() {
  std::vector<std::string> names = {
      "constructorOrder",   "referenceCounts", "reloading",   "scopes",
      "bindingKeepsLoaded", "nextDefinition",  "lazyBinding", "errors",
      "hostInterposition",  "introspection"};
  // A sanitizer's dlopen refuses RTLD_DEEPBIND, and hides its caller's RUNPATH from glibc.
  if (underSanitizer()) return {"hostInterposition"};
  names.insert(names.end(),
               {"deepBinding", "fetchedThroughDlsym", "searchPaths", "laterParent", "dynamicTable",
                "addressesInGlibc", "filters", "tunedCopies", "backtraceDuringALoad"});
  // Only GCC emits STB_GNU_UNIQUE.
  const ParsedFile unique(fixture("unique_a"));
  const Elf64_Sym* symbol =
      unique.dynamic.symbols.find({"uniqueNumber", nullptr, detail::SymbolQuery::Purpose::Dlsym});
  if (ELF64_ST_BIND(symbol->st_info) == STB_GNU_UNIQUE) names.emplace_back("uniqueSymbols");
  return names;
}

using DlFamily = testing::TestWithParam<std::string>;
TEST_P(DlFamily, BehavesAsGlibc) { expectSameAsGlibc(fixture("dl_family"), GetParam()); }
INSTANTIATE_TEST_SUITE_P(, DlFamily, testing::ValuesIn(dlScenarios()), nameOf);

std::vector<std::string> serviceScenarios() {
  std::vector<std::string> names = {"environment", "programs",          "forkHandlers",
                                    "signals",     "keysAndThreadExit", "onceAmongThreads"};
  // Under an emulator, the shell may be the build machine's.
  const std::string shell = readFile("/bin/sh");
  if (shell.size() > sizeof(Elf64_Ehdr) &&
      reinterpret_cast<const Elf64_Ehdr*>(shell.data())->e_machine == detail::kArch.machine) {
    names.emplace_back("shellCommands");
  }
  return names;
}

using Services = testing::TestWithParam<std::string>;
TEST_P(Services, BehaveAsGlibc) { expectSameAsGlibc(fixture("services"), GetParam()); }
INSTANTIATE_TEST_SUITE_P(, Services, testing::ValuesIn(serviceScenarios()), nameOf);

TEST(Differential, WhatOnlyThisArchitectureHas) {
  expectSameAsGlibc(fixture("architecture"), "architecture");
}

TEST(Differential, TextRelocations) {
  EXPECT_TRUE(ParsedFile(fixture("text_relocation")).dynamic.textRelocations);
  expectSameAsGlibc(fixture("text_relocation"), "textRelocation");
}

// glibc honours p_align only from 2.35.
TEST(Mapping, HonoursAlignmentBeyondThePageSize) {
  EXPECT_TRUE(underOurs(fixture("text_relocation"), "alignment").starts_with("ok: "));
}

TEST(Mapping, RelroIsReadOnly) {
  const std::string output = inChild([] {
    const Library library = Namespace().load(fixture("text_relocation"));
    signal(SIGSEGV, _exit);
    library.symbol<void()>("writeToRelro")();
  });
  EXPECT_EQ(output, "exit " + std::to_string(SIGSEGV));
}

}  // namespace
}  // namespace pyplex::loader::test
