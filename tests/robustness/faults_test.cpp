// Whatever fails on the load path gives an error, leaks nothing, and leaves the rest working.
// Every case runs in a child, so that each starts in a process where pyplex has done nothing yet.

#include <linux/capability.h>
#include <pyplex/loader.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <filesystem>
#include <optional>

#include "tests/packages/serving.h"
#include "tests/robustness/child.h"
#include "tests/robustness/injection.h"

namespace pyplex::testing {
namespace {

namespace fs = std::filesystem;

constexpr Fault kFaults[] = {Fault::Allocation, Fault::Mapping, Fault::Open, Fault::ThreadStart};

std::ptrdiff_t entriesIn(const char* folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

/// Expects the threads and descriptors to come back to what they were.
class LeakCheck {
 public:
  ~LeakCheck() {
    EXPECT_TRUE(eventually([this] { return entriesIn("/proc/self/task") <= threads_; }));
    EXPECT_TRUE(eventually([this] { return entriesIn("/proc/self/fd") <= descriptors_; }));
  }

 private:
  const std::ptrdiff_t threads_ = entriesIn("/proc/self/task");
  const std::ptrdiff_t descriptors_ = entriesIn("/proc/self/fd");
};

/// Whether `action` worked. Any exception but ours and bad_alloc passes through.
bool works(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
  } catch (const loader::LoadError&) {
  } catch (const std::bad_alloc&) {
  }
  return false;
}

void expectServes(const InterpreterManager& manager, std::size_t size) {
  ASSERT_EQ(manager.size(), size);
  EXPECT_EQ(manager.stats().interpreters, size);
  for (const Interpreter& each : manager.allInstances()) {
    EXPECT_EQ(each.acquireSession().eval("6 * 7").toValue(), Value(42));
  }
}

/// Runs an action while one call fails, and says whether it worked. It may, since some calls have a
/// fallback.
using Attempt = std::function<bool(const std::function<void()>&)>;

/// Runs `scenario` with no failure, and then once for each call that its attempt makes. The quick
/// suite takes only `sample` of them, spread evenly. Returns how many attempts gave an error.
int sweep(Fault fault, int sample, bool inChildren,
          const std::function<void(const Attempt&)>& scenario) {
  struct Tally {
    int calls;
    int errors;
  };
  static auto& tally = *static_cast<Tally*>(
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  tally = {};
  int nth = 0;
  const auto run = [&] {
    scenario([&](const std::function<void()>& action) {
      bool worked = false;
      const int calls = whileFailing(fault, nth, [&] { worked = works(action); });
      if (nth == 0) tally.calls = calls;
      tally.errors += worked ? 0 : 1;
      EXPECT_TRUE(worked || nth != 0);
      return worked;
    });
  };
  const bool every = std::getenv("PYPLEX_TEST_EVERY_FAULT") != nullptr;
  int tried = -1;
  for (; nth <= tally.calls; nth += every ? 1 : 1 + tally.calls / sample, ++tried) {
    SCOPED_TRACE("failing call " + std::to_string(nth));
    if (inChildren) {
      EXPECT_TRUE(passesInChild(run));
    } else {
      run();
    }
  }
  std::printf("failed %d of %d calls, with %d errors\n", tried, tally.calls, tally.errors);
  return tally.errors;
}

class Sweep : public ::testing::TestWithParam<Fault> {};

TEST_P(Sweep, LoadingALibrary) {
  const int errors = sweep(GetParam(), 100, true, [](const Attempt& attempt) {
    const LeakCheck leaks;
    std::optional<loader::Namespace> space;
    std::size_t libraries = 0;
    // It has TLS, unique symbols, constructors, and dependencies of both kinds.
    const std::string name = "libstdc++.so.6";
    const auto copies = [&] {
      const std::string maps = readFile("/proc/self/maps");
      std::size_t count = 0;
      for (std::size_t at = 0; (at = maps.find(name, at + 1)) != maps.npos;) ++count;
      return count;
    };
    const std::size_t before = copies();
    const bool worked = attempt([&] {
      libraries = space.emplace().libraries().size();
      space->load(name, loader::Scope::Global);
    });
    if (!worked) {
      EXPECT_EQ(copies(), before);
      if (libraries != 0) {
        EXPECT_EQ(space->libraries().size(), libraries);
      }
    }
    if (!space) space.emplace();
    EXPECT_NE(space->load(name).symbol<void*()>("__cxa_get_globals")(), nullptr);
  });
  EXPECT_EQ(errors > 0, GetParam() != Fault::ThreadStart);
}

TEST_P(Sweep, StartingAManager) {
  const int errors = sweep(GetParam(), 25, true, [](const Attempt& attempt) {
    const LeakCheck leaks;
    std::optional<InterpreterManager> manager;
    if (!attempt([&] { manager.emplace(optionsFor(1)); })) manager.emplace(optionsFor(1));
    expectServes(*manager, 1);
  });
  EXPECT_GT(errors, 0);
}

/// `change` starts one interpreter, which is then one of `size`.
void sweepChange(Fault fault, std::size_t size, void (*change)(const InterpreterManager&)) {
  const int errors = sweep(fault, 15, true, [&](const Attempt& attempt) {
    const LeakCheck leaks;
    const InterpreterManager manager(optionsFor(1));
    const ReplicatedObj one = define(manager, "def f(): return 1");
    one.warmUp();
    const bool changed = attempt([&] { change(manager); });
    EXPECT_TRUE(eventually([&] { return manager.stats().busy == 0; }));
    expectServes(manager, changed ? size : 1);
    EXPECT_EQ(one(), Value(1));
  });
  EXPECT_GT(errors, 0);
}

TEST_P(Sweep, GrowingAManager) {
  sweepChange(GetParam(), 2, [](const InterpreterManager& manager) { manager.grow(1); });
}

TEST_P(Sweep, ReplacingAnInterpreter) {
  sweepChange(GetParam(), 1, [](const InterpreterManager& manager) { manager.replace(0); });
}

INSTANTIATE_TEST_SUITE_P(Each, Sweep, ::testing::ValuesIn(kFaults));

TEST(PackageSweep, LoadingAModel) {
  EXPECT_TRUE(passesInChild([] {
    const InterpreterManager manager(optionsFor(1));
    const std::string served = modelPath("mlp.pt");
    const ReplicatedObj serving =
        manager.loadPackageFromBytes(readFile(served), "served").loadModel();
    // Each failed load ends with a collection, which would otherwise go through all of torch.
    manager.acquire().exec("import gc; gc.freeze()");
    const auto sweepModel = [&](Fault fault, const char* name) {
      return sweep(fault, 15, false, [&](const Attempt& attempt) {
        const LeakCheck leaks;
        std::optional<Package> package;
        std::optional<ReplicatedObj> model;
        const std::string path = modelPath(name);
        if (attempt([&] { model = package.emplace(manager.loadPackage(path)).loadModel(); })) {
          EXPECT_TRUE(matchesStock(*model, fault == Fault::ThreadStart ? path : served, manager));
        } else if (package) {
          EXPECT_TRUE(matchesStock(package->loadModel(), served, manager));
        }
        EXPECT_TRUE(matchesStock(serving, served, manager));
      });
    };
    for (const Fault fault : {Fault::Allocation, Fault::Mapping, Fault::Open}) {
      for (const char* name : {"deflated.pt", "unzipped"}) EXPECT_GT(sweepModel(fault, name), 0);
    }
    // Only a large file is read on several threads, and one is enough.
    EXPECT_EQ(sweepModel(Fault::ThreadStart, "heavy.pt"), 0);
    for (const char* name : {"deflated", "unzipped", "heavy"}) EXPECT_TRUE(isFreedSoon(name));
  }));
}

/// Runs `action` under a soft limit, and says whether it worked.
template <typename Resource>
bool worksWithin(Resource resource, rlim_t value, const std::function<void()>& action) {
  rlimit before{};
  getrlimit(resource, &before);
  const rlimit low{value, before.rlim_max};
  EXPECT_EQ(setrlimit(resource, &low), 0);
  const bool worked = works(action);
  setrlimit(resource, &before);
  return worked;
}

/// Starts and grows a manager under a limit, and expects it to work once that is lifted.
template <typename Resource>
void startWithin(Resource resource, const std::function<rlim_t()>& value) {
  const LeakCheck leaks;
  std::optional<InterpreterManager> manager;
  if (!worksWithin(resource, value(), [&] { manager.emplace(optionsFor(1)); })) {
    manager.emplace(optionsFor(1));
  }
  const bool grew = worksWithin(resource, value(), [&] { manager->grow(2); });
  expectServes(*manager, grew ? 3 : 1);
}

TEST(Limits, OnDescriptors) {
  EXPECT_TRUE(passesInChild([] {
    const rlim_t used = dup(STDERR_FILENO) + 1;
    for (rlim_t spare = 0; spare < 5; ++spare)
      startWithin(RLIMIT_NOFILE, [&] { return used + spare; });
    const InterpreterManager manager(optionsFor(1));
    const char* cause = "Too many open files";
    worksWithin(RLIMIT_NOFILE, 0, [&] {
      EXPECT_ERROR(StartError, cause, InterpreterManager{1});
      EXPECT_ERROR(StartError, cause, manager.grow(1));
      EXPECT_ERROR(PackageError, cause, manager.loadPackage(modelPath("mlp.pt")));
      expectServes(manager, 1);
    });
  }));
}

TEST(Limits, OnThreads) {
  EXPECT_TRUE(passesInChild([] {
    // The kernel exempts root, and whoever has capabilities. Only root has either to give up.
    constexpr uid_t kNobody = 65534;
    [[maybe_unused]] const int ignored = setresuid(kNobody, -1, -1);
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct capabilities[2]{};
    ASSERT_EQ(syscall(SYS_capget, &header, capabilities), 0);
    capabilities[0].effective &= ~(CAP_TO_MASK(CAP_SYS_RESOURCE) | CAP_TO_MASK(CAP_SYS_ADMIN));
    ASSERT_EQ(syscall(SYS_capset, &header, capabilities), 0);

    const LeakCheck leaks;
    const InterpreterManager manager(optionsFor(1));
    const ReplicatedObj letters = define(manager, "def f(): return 'ab'");
    worksWithin(RLIMIT_NPROC, 0, [&] {
      EXPECT_ERROR(StartError, "thread", InterpreterManager{1});
      EXPECT_ERROR(StartError, "thread", manager.grow(1));
      EXPECT_ERROR(StartError, "thread", manager.replace(0));
      EXPECT_ERROR(StartError, "thread", letters.stream());
      EXPECT_EQ(letters.callAsync().get(), Value("ab"));
    });
    manager.grow(1);
    expectServes(manager, 2);
  }));
}

// A sanitizer's allocator ends the process when it meets these limits.
#if !PYPLEX_IS_SANITIZED
TEST(Limits, OnMemory) {
  const auto inUse = [](const std::string& key) {
    const std::string status = readFile("/proc/self/status");
    return std::stoull(status.substr(status.find(key) + key.size())) * 1024;
  };
  const bool every = std::getenv("PYPLEX_TEST_EVERY_FAULT") != nullptr;
  for (const auto& [resource, key, most] : {std::tuple(RLIMIT_AS, "VmSize:", 600 * kMiB),
                                            std::tuple(RLIMIT_DATA, "VmData:", 240 * kMiB)}) {
    for (std::int64_t spare = 0; spare <= most; spare += most / (every ? 60 : 4)) {
      const auto value = [&, used = key] { return inUse(used) + spare; };
      EXPECT_TRUE(passesInChild([&, limit = resource] { startWithin(limit, value); }))
          << key << " and " << spare;
    }
  }
  EXPECT_TRUE(passesInChild([&] {
    const InterpreterManager manager(optionsFor(1));
    worksWithin(RLIMIT_AS, inUse("VmSize:") + 16 * kMiB, [&] {
      EXPECT_ERROR(StartError, "ulimit -v", manager.grow(1));
      EXPECT_ERROR(PythonError, "MemoryError", manager.acquire().exec("bytes(1 << 30)"));
      EXPECT_ERROR(PythonError, "Cannot allocate memory", manager.acquire().import("torch"));
      expectServes(manager, 1);
    });
  }));
}
#endif

}  // namespace
}  // namespace pyplex::testing
