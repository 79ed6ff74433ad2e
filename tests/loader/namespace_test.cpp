// What namespaces do that glibc's dlopen does not.
#include <dirent.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <sstream>
#include <thread>

#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

using Name = const char*();

void say(const std::string& text) { dprintf(STDOUT_FILENO, "%s\n", text.c_str()); }

std::string reasonFor(const Namespace& space, const std::string& name) {
  for (const LibraryInfo& library : space.libraries()) {
    if (contains(library.path, name)) return library.sharedBecause;
  }
  return "(absent)";
}

int countDescriptors() {
  int count = 0;
  DIR* folder = opendir("/proc/self/fd");
  while (readdir(folder)) ++count;
  closedir(folder);
  return count;
}

TEST(Namespaces, HaveTheirOwnCopiesAndShareWhatIsListed) {
  std::vector<std::string> announced;
  NamespaceOptions options = defaultOptions();
  options.onSharedLibrary = [&](const Library& library) { announced.push_back(library.path()); };
  Namespace first(options);
  Namespace second(defaultOptions());
  const std::string path = fixture("consumer", variants().front());
  const Library a = first.load(path);
  const Library b = second.load(path);
  EXPECT_NE(a.symbol<int>("table"), b.symbol<int>("table"));
  EXPECT_EQ(a.symbol<int>("table"), first.load(path).symbol<int>("table"));
  EXPECT_EQ(a.symbol<int>("sharedCounter"), b.symbol<int>("sharedCounter"));
  EXPECT_EQ(reasonFor(first, "libprovider.so"), "");
  EXPECT_EQ(reasonFor(first, "libshared.so"), "matches the pattern libshare?.so");
  EXPECT_EQ(reasonFor(first, "libc.so.6"), "part of glibc");
  EXPECT_EQ(std::count_if(announced.begin(), announced.end(),
                          [](const std::string& each) { return contains(each, "libshared.so"); }),
            1);
}

TEST(Namespaces, OpenMpIsSharedWhateverItsFileIsCalled) {
  const ParsedFile late(fixture("late"));
  std::string renamed = late.contents;
  renamed.replace(late.offsetOf(late.dynamic.soname), 10, "libomp-1.x");
  TemporaryFolder folder;
  Namespace first;
  Namespace second;
  void* function = first.load(folder.write("one.so", renamed)).findSymbol("lateSum");
  EXPECT_EQ(second.load(folder.write("two.so", renamed)).findSymbol("lateSum"), function);
  EXPECT_EQ(reasonFor(second, "one.so"), "an OpenMP runtime");
}

TEST(Namespaces, NeverBindToTheHostsLibraries) {
  Namespace space;
  void* theirs = space.load(fixture("exceptions", variants().front())).findSymbol("__cxa_throw");
  EXPECT_NE(theirs, nullptr);
  EXPECT_NE(theirs, dlsym(RTLD_DEFAULT, "__cxa_throw"));
  EXPECT_EQ(reasonFor(space, "libstdc++"), "");

  EXPECT_TRUE(mentions(inChild([] {
                         dlopen(fixture("late").c_str(), RTLD_NOW | RTLD_GLOBAL);
                         Namespace().load(fixture("lazy"));
                       }),
                       {"undefined symbol: lateSum"}));
}

TEST(Namespaces, GlobalScopeStaysInside) {
  Namespace space;
  space.load(fixture("late"), Scope::Global);
  EXPECT_EQ(space.load(fixture("lazy")).symbol<double()>("callLate")(), 285.25);
  EXPECT_THROW(Namespace().load(fixture("lazy")), LoadError);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "lateSum"), nullptr);
}

TEST(Namespaces, KnowTheCallerAfterATailCall) {
  const std::string output = inChild([] {
    const Library top = Namespace().load(fixture("top"));
    say(std::string("next is ") + reinterpret_cast<Name*>(top.symbol<void*()>("nextName")())());
    top.symbol<void*(const char*)>("openFromHere")("libsymbolic.so");
  });
  EXPECT_TRUE(mentions(output, {"next is left", "constructing symbolic"}));
}

TEST(Namespaces, LoadInParallel) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([i] {
      for (const std::string& variant : variants()) {
        Namespace space(defaultOptions());
        EXPECT_EQ(space.load(fixture("consumer", variant)).symbol<int(int)>("advance")(i),
                  41 + 17 + 2 * i);
      }
      EXPECT_EQ(Namespace().load(fixture("unique_a")).symbol<int()>("advanceUnique")(), 101);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Namespaces, KeepNoDescriptorAndFewMappings) {
  const int descriptors = countDescriptors();
  TemporaryFolder folder;
  const std::string path = folder.write("counted.so", readFile(fixture("services")));
  Namespace().load(path);
  Namespace(defaultOptions()).load(fixture("static_tls", variants().front()));
  EXPECT_EQ(countDescriptors(), descriptors);

  std::vector<std::string> permissions;
  std::istringstream maps(readFile("/proc/self/maps"));
  for (std::string line; std::getline(maps, line);) {
    if (contains(line, path)) permissions.push_back(line.substr(line.find(' ') + 1, 3));
  }
  // With large pages, RELRO may cover no whole one.
  std::erase(permissions, "r--");
  EXPECT_EQ(permissions, (std::vector<std::string>{"r-x", "rw-"}));
}

TEST(Search, FollowsTheNamespacesLibraryPathBeforeRunpath) {
  TemporaryFolder folder;
  const std::string decoy =
      folder.write("libprovider.so", readFile(fixture("provider", variants()[0])));
  NamespaceOptions options = defaultOptions();
  options.environment = {{"LD_LIBRARY_PATH=/nowhere;" + folder.path()}};
  Namespace space(options);
  space.load(fixture("consumer", variants()[0]));
  EXPECT_EQ(space.load("libprovider.so").path(), decoy);
}

TEST(Search, UsesTheExecutablesPathsThroughALink) {
  TemporaryFolder folder;
  NamespaceOptions options;
  options.executable = folder.write("program", "");
  unlink(options.executable.c_str());
  ASSERT_EQ(symlink(fixture("with_rpath").c_str(), options.executable.c_str()), 0);
  EXPECT_EQ(inChild([&] { Namespace(options).load("libmiddle.so"); }),
            "constructing inner\nconstructing middle\nexit 0");
}

TEST(Environment, IsPrivate) {
  NamespaceOptions options;
  options.environment = {{"ONLY=here"}};
  const Library first = Namespace(options).load(fixture("services"));
  const Library second = Namespace().load(fixture("services"));
  const auto get = [](const Library& library, const char* name) -> std::string {
    const char* value = library.symbol<char*(const char*)>("getenv")(name);
    return value ? value : "(unset)";
  };
  first.symbol<int(const char*, const char*, int)>("setenv")("ADDED", "later", 1);
  EXPECT_EQ(get(first, "ONLY") + get(first, "ADDED") + get(first, "PATH"), "herelater(unset)");
  EXPECT_EQ(get(second, "ADDED"), "(unset)");
  EXPECT_EQ(get(second, "PATH"), getenv("PATH") ? getenv("PATH") : "(unset)");
  EXPECT_EQ(getenv("ADDED"), nullptr);
  EXPECT_STREQ(**first.symbol<char**>("environ"), "ONLY=here");
}

TEST(Signals, AreRecordedAndNotInstalled) {
  Namespace space;
  const Library library = space.load(fixture("services"));
  EXPECT_FALSE(space.deliverSignal(SIGUSR1));
  library.symbol<void()>("catchSignal")();
  struct sigaction hosts;
  sigaction(SIGUSR1, nullptr, &hosts);
  EXPECT_EQ(hosts.sa_handler, SIG_DFL);
  EXPECT_TRUE(space.deliverSignal(SIGUSR1));
  EXPECT_EQ(*library.symbol<std::sig_atomic_t>("caught"), 1);
  EXPECT_FALSE(space.deliverSignal(-1));
}

TEST(Lifetime, HostsForkAndExitRunNoHandlers) {
  EXPECT_EQ(inChild([] {
              Namespace space;
              space.load(fixture("bottom"));
              space.load(fixture("services")).symbol<void()>("addForkHandlers")();
              if (fork() == 0) _exit(0);
              wait(nullptr);
              std::exit(0);
            }),
            "constructing bottom\nexit 0");
}

TEST(Lifetime, FinalizeRunsWhatExitWouldOnce) {
  const std::string ours = inChild([] {
    Namespace space;
    space.load(fixture("top"));
    space.finalize();
    space.finalize();
  });
  EXPECT_TRUE(mentions(ours, {"exit handler of bottom\ndestroying top\n", "destroying bottom\n"}));
  // glibc's order among left and right at exit has changed between versions.
  const auto lines = [](const std::string& text) {
    std::multiset<std::string> result;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) result.insert(line);
    return result;
  };
  EXPECT_EQ(lines(ours), lines(inChild([] {
              dlopen(fixture("top").c_str(), RTLD_NOW);
              std::exit(0);
            })));
}

}  // namespace
}  // namespace pyplex::loader::test
