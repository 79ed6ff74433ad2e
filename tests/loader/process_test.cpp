// What code expects of the process around it: faults, preloads, and how threads and programs end.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "loader/thread_hook.h"
#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

void printLine(const std::string& text) { dprintf(STDOUT_FILENO, "%s\n", text.c_str()); }

NamespaceOptions withRealSignals() {
  NamespaceOptions options;
  options.installSignalHandlers = true;
  return options;
}

TEST(Faults, GoToTheLibrarysHandler) {
  const std::string library = fixture("faults");
  // A sanitizer has a handler of its own, and its memset is not libc's.
  if (underSanitizer()) {
    EXPECT_TRUE(underOurs(library, "handledFaults").ends_with("exit 0"));
  } else {
    expectSameAsGlibc(library, "handledFaults");
  }
}

/// Installs a handler, as a crash reporter would, that tells what it has been given and exits.
void installHostsHandler() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int, siginfo_t* info, void* context) {
    printLine("the host's handler");
    const auto* code =
        reinterpret_cast<void*>(detail::kArch.programCounter(*static_cast<ucontext_t*>(context)));
    Dl_info unused;
    if (info->si_code == SEGV_ACCERR && !dladdr(code, &unused))
      printLine("at the fault in a namespace");
    _exit(7);
  };
  sigaction(SIGSEGV, &action, nullptr);
}

std::string withHostsHandler(const std::function<void(const Library&)>& body) {
  return inChild([&] {
    installHostsHandler();
    body(Namespace().load(fixture("faults")));
  });
}

const std::string kOriginalFault = "the host's handler\nat the fault in a namespace\nexit 7";

TEST(Faults, ThatTheLibraryDoesNotClaimReachTheHostAsTheyHappened) {
  const auto after = [](const char* scenario) {
    return withHostsHandler([&](const Library& library) { library.symbol<void()>(scenario)(); });
  };
  EXPECT_EQ(after("touch"), kOriginalFault);
  for (const char* scenario : {"raisesAtOnce", "chains", "faultsAgain"}) {
    EXPECT_EQ(after(scenario), "the library's handler\n" + kOriginalFault) << scenario;
  }
  EXPECT_EQ(after("raisesWhileBlocked"), "the library's handler\nafter raise\n" + kOriginalFault);
  EXPECT_EQ(after("raisesAfterAJump"), "the host's handler\nexit 7");
}

TEST(Faults, EndAProcessThatHasNoHandler) {
  const std::string output = inChild([] {
    signal(SIGSEGV, SIG_DFL);
    Namespace().load(fixture("faults")).symbol<void()>("raisesAtOnce")();
  });
  EXPECT_TRUE(output.starts_with("the library's handler\n") && output.ends_with("signal 11"))
      << output;
}

void faultInTheHost() {
  *static_cast<volatile char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
}

TEST(Faults, OfTheHostAndOfOtherNamespacesAreNotTheLibrarys) {
  const auto whileItHandlesFaults = [](const std::function<void()>& fault) {
    return withHostsHandler([&](const Library& library) {
      library.symbol<void()>("repairFaults")();
      fault();
    });
  };
  EXPECT_EQ(whileItHandlesFaults(faultInTheHost), "the host's handler\nexit 7");
  EXPECT_EQ(whileItHandlesFaults([] { kill(getpid(), SIGSEGV); }), "the host's handler\nexit 7");
  EXPECT_EQ(
      whileItHandlesFaults([] { Namespace().load(fixture("faults")).symbol<int()>("touch")(); }),
      kOriginalFault);
}

TEST(Faults, OutsideItsLibrariesAreTheNamespacesDuringAVisit) {
  const std::string output = inChild([] {
    Namespace space;
    space.load("libc.so.6").symbol<decltype(signal)>("signal")(SIGSEGV, _exit);
    const detail::Visit visit(space);
    faultInTheHost();
  });
  EXPECT_EQ(output, "exit " + std::to_string(SIGSEGV));
}

TEST(Faults, TheHostsHandlerIsPutBackAfterTheLastOne) {
  const auto installed = [] {
    struct sigaction action {};
    sigaction(SIGSEGV, nullptr, &action);
    return action.sa_handler;
  };
  const auto hosts = installed();
  Namespace first(withPrivateHeap());
  first.load(fixture("faults")).symbol<void()>("repairFaults")();
  const Library second = Namespace().load(fixture("faults"));
  second.symbol<void()>("repairFaults")();
  second.symbol<void()>("restoreDefault")();
  EXPECT_NE(installed(), hosts);
  first.release();
  EXPECT_EQ(installed(), hosts);
}

TEST(Signals, AHandlerMaySetHandlersAndTakeBacktraces) {
  EXPECT_EQ(underGlibc(fixture("faults"), "reentrantHandlers"), "returned\nexit 0");
  EXPECT_EQ(underOurs(fixture("faults"), "reentrantHandlers", withRealSignals()),
            "returned\nexit 0");
}

TEST(ThreadExit, RunsDestructorsAndHandlersInOrder) {
  const std::string library = fixture("thread_exit");
  EXPECT_TRUE(mentions(underOurs(library, "threadExit"), {"C's handler\n", "ok: ", "exit 0"}));
  // A sanitizer gives the loader's own frames clean-ups, which end the unwinding early.
  if (!underSanitizer()) expectSameAsGlibc(library, "threadExit");
}

TEST(ThreadExit, UnwindsNothingOnceTheProgramIsEnding) {
  const std::string output = inChild([] {
    Namespace space;
    const Library library = space.load(fixture("thread_exit"));
    detail::runWithHostDestructorsPaused(space, [] {});
    library.symbol<void()>("threadExit")();
  });
  EXPECT_TRUE(output.starts_with("C's handler\nC's handler\nok: ")) << output;
}

TEST(Exit, DestroysAPlugInAfterTheLibraryThatOpenedIt) {
  const std::string ours = underOurs(fixture("opener"), "openPluginAndExit", withRealSignals());
  EXPECT_TRUE(ours.ends_with("\nbottom\ndestroying bottom\nexit 3")) << ours;
  if (!underSanitizer()) {
    EXPECT_EQ(ours, underGlibc(fixture("opener"), "openPluginAndExit"));
  }
}

const std::string kDestructors = "exit handler of bottom\ndestroying bottom\n";

/// What is printed once a namespace that is due to be finalised has been loaded.
std::string afterLoading(const NamespaceOptions& options,
                         const std::function<void(Namespace&)>& body) {
  const std::string output = inChild([&] {
    Namespace space(options);
    space.load(fixture("bottom"));
    detail::finalizeBeforeRelease(space);
    body(space);
    printLine("exiting");
    std::exit(0);
  });
  return output.substr(output.find('\n') + 1);
}

TEST(Exit, DestructorsRunBeforeTheMemoryGoesOrElseWithTheProcess) {
  const auto release = [](Namespace& space) { space.release([] { printLine("released"); }); };
  EXPECT_EQ(afterLoading(withPrivateHeap(), release), kDestructors + "released\nexiting\nexit 0");
  EXPECT_EQ(afterLoading({}, release), "exiting\n" + kDestructors + "exit 0");
  EXPECT_EQ(afterLoading(withPrivateHeap(), [](Namespace&) {}),
            "exiting\n" + kDestructors + "exit 0");
  const auto forkAndExit = [](Namespace&) {
    if (fork() == 0) std::exit(0);
    wait(nullptr);
  };
  EXPECT_EQ(afterLoading({}, forkAndExit), "exiting\n" + kDestructors + "exit 0");
}

TEST(Exit, DestructorsWaitForTheLastThread) {
  const std::string output = afterLoading(withPrivateHeap(), [](Namespace& space) {
    const int wakeUp = space.load(fixture("workload")).symbol<int(int)>("startThread")(0);
    const auto released = std::make_shared<std::promise<void>>();
    space.release([released] { released->set_value(); });
    printLine("waking");
    if (write(wakeUp, "", 1) == 1) released->get_future().wait();
  });
  EXPECT_EQ(output, "waking\n" + kDestructors + "exiting\nexit 0");
}

NamespaceOptions preloading(const std::string& list) {
  NamespaceOptions options;
  options.environment = {{"LD_PRELOAD=" + list}};
  return options;
}

TEST(Preloads, MeetNeedsAndSupplySymbols) {
  // Without them, libinner.so is not found, and lateSum is undefined.
  const std::string list =
      fixture("lazy") + ":libnowhere.so " + fixture("late") + "::" + fixture("inner", "common/sub");
  const std::string output = inChild([&] {
    Namespace space(preloading(list));
    printLine("started");
    const Library library = space.load(fixture("with_runpath"));
    printLine(library.symbol<const char*()>("boundName")());
    printLine(std::to_string(space.load(fixture("lazy")).symbol<double()>("callLate")()));
  });
  EXPECT_EQ(output,
            "constructing inner\nstarted\nconstructing middle\nconstructing "
            "with_runpath\ninner\n285.250000\nexit 0");
}

TEST(Preloads, ArePrivateCopies) {
  const auto address = [] {
    return Namespace(preloading(fixture("late"))).load("liblate.so").findSymbol("lateSum");
  };
  EXPECT_NE(address(), address());
}

TEST(Preloads, ThatAreMeantForTheHostAreLeftOut) {
  const std::size_t usual = Namespace().libraries().size();
  EXPECT_EQ(Namespace(preloading(fixture("interposer"))).libraries().size(), usual);
  EXPECT_EQ(Namespace(preloading(fixture("needs_program"))).libraries().size(), usual);
}

TEST(Introspection, NamesGlibcForAPrivateHeapsFunctions) {
  EXPECT_EQ(underOurs(fixture("dl_family"), "addressesInGlibc", withPrivateHeap()),
            underOurs(fixture("dl_family"), "addressesInGlibc"));
}

TEST(Introspection, ShowsOnlyPrivateLibrariesTablesToCodeThatPatchesThem) {
  Namespace space;
  auto* iterate = space.load(fixture("late")).symbol<decltype(dl_iterate_phdr)>("dl_iterate_phdr");
  std::string withTables;
  const auto visit = [](dl_phdr_info* info, std::size_t, void* names) {
    if (detail::findSegment({info->dlpi_phdr, info->dlpi_phnum}, PT_DYNAMIC)) {
      *static_cast<std::string*>(names) += info->dlpi_name;
    }
    return 0;
  };
  iterate(visit, &withTables);
  EXPECT_EQ(withTables, fixture("late"));
}

TEST(Policy, LibrariesLoadWhereNoPageMayBecomeExecutable) {
  constexpr int kSetMdwe = 65, kRefuseExecGain = 1;  // from Linux 6.3
  const std::string output = inChild([] {
    printLine(prctl(kSetMdwe, kRefuseExecGain, 0, 0, 0) == 0 ? "denied" : "allowed");
    // Enough to need more thunks than the parent has left.
    for (int i = 0; i < 150; ++i) {
      Namespace(defaultOptions())
          .load(fixture("services"))
          .symbol<char*(const char*)>("getenv")("A");
    }
    printLine("loaded");
    Namespace().load(fixture("text_relocation"));
  });
  EXPECT_TRUE(mentions(output, {"\nloaded\n"}));
  // glibc cannot load this one either.
  EXPECT_EQ(contains(output, "MemoryDenyWriteExecute"), output.starts_with("denied")) << output;
}

}  // namespace
}  // namespace pyplex::loader::test
