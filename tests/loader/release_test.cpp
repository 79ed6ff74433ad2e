// Giving a namespace's memory back, and keeping it where that would not be safe.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "loader/thread_hook.h"
#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

struct Workload {
  explicit Workload(const NamespaceOptions& options = withPrivateHeap(),
                    const std::string& name = "workload")
      : space(options), library(space.load(fixture(name))) {}

  /// Whether the memory went at once.
  bool release() {
    space.release([signal = released] { signal->set_value(); });
    return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  Namespace space;
  Library library;
  void* (*malloc)(size_t) = library.symbol<void*(size_t)>("malloc");
  void* code = library.findSymbol("startThread");
  std::shared_ptr<std::promise<void>> released = std::make_shared<std::promise<void>>();
  std::future<void> done = released->get_future();
};

TEST(Release, UnmapsLibrariesHeapAndMappingsAndNothingElse) {
  Workload workload, neighbour;
  const size_t page = getpagesize();
  auto* pages = static_cast<char*>(workload.library.symbol<void*(size_t)>("mapPages")(3 * page));
  // The middle page changes hands.
  workload.library.symbol<int(void*, size_t)>("munmap")(pages + page, page);
  ASSERT_EQ(mmap(pages + page, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            pages + page);
  const std::vector<void*> own = {
      workload.code, workload.malloc(10), workload.malloc(1 << 20), workload.malloc(64 << 20),
      pages,         pages + 2 * page};
  void* others = neighbour.malloc(10);

  ASSERT_TRUE(workload.release());
  for (void* address : own) EXPECT_FALSE(isMapped(address));
  EXPECT_TRUE(isMapped(pages + page) && isMapped(others) && isMapped(neighbour.code));
  EXPECT_TRUE(workload.space.libraries().empty());
  EXPECT_THROW(workload.space.load(fixture("workload")), LoadError);
  munmap(pages + page, page);
}

TEST(Release, WaitsForTheLastThreadHoweverItEnds) {
  for (const int leaveByExit : {0, 1}) {
    Workload workload;
    const int wakeUp = workload.library.symbol<int(int)>("startThread")(leaveByExit);
    EXPECT_FALSE(workload.release());
    EXPECT_TRUE(isMapped(workload.code));
    ASSERT_EQ(write(wakeUp, "", 1), 1);
    workload.done.get();
    close(wakeUp);
  }
}

TEST(Release, StopsAThreadPoolThatStopsForAFork) {
  Workload workload(withPrivateHeap(), "workload_user");
  workload.space.load(fixture("workload"));  // as threadpoolctl opens the libraries that it finds
  workload.library.symbol<void()>("startPool")();
  EXPECT_TRUE(workload.release());
}

TEST(Release, StopsThePoolOnceTheOtherThreadsHaveEnded) {
  Workload workload(withPrivateHeap(), "workload_user");
  workload.library.symbol<void()>("startPool")();
  const int wakeUp = workload.space.load(fixture("giver")).symbol<int(int)>("startThread")(0);
  EXPECT_FALSE(workload.release());
  ASSERT_EQ(write(wakeUp, "", 1), 1);
  EXPECT_EQ(workload.done.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  close(wakeUp);
}

TEST(Release, EndsSleepingThreadsOnceNoneCouldWakeThem) {
  Workload workload;
  workload.library.symbol<void()>("startSleepers")();
  const int wakeUp = workload.library.symbol<int(int)>("startThread")(0);
  EXPECT_FALSE(workload.release());
  EXPECT_EQ(workload.done.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_NE(detail::whyMemoryStays(workload.space).value().find("workload.so has not ended"),
            std::string::npos);
  ASSERT_EQ(write(wakeUp, "", 1), 1);
  ASSERT_EQ(workload.done.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_FALSE(isMapped(workload.code) || detail::whyMemoryStays(workload.space));
  close(wakeUp);
}

#ifdef __x86_64__  // On aarch64, long double is that type already.
TEST(Release, IsNotHeldUpByTheHooksThatLibquadmathGivesPrintf) {
  Workload workload, neighbour;
  workload.space.load("libquadmath.so.0");
  neighbour.space.load("libquadmath.so.0");
  EXPECT_TRUE(workload.release());
  // The hooks still serve the namespace that is left.
  const auto print = neighbour.library.symbol<int(char*, size_t, const char*, ...)>("snprintf");
  char text[16];
  print(text, sizeof text, "%.1Qf %.1f", static_cast<__float128>(1.5), 2.5);
  EXPECT_STREQ(text, "1.5 2.5");
}
#endif

/// How many of these MiB are mapped from a memory file.
std::size_t commonMib(const void* start, std::size_t mib) {
  std::size_t bytes = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::size_t first = std::stoul(line, nullptr, 16);
    const std::size_t end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
    const bool isInside = first - reinterpret_cast<std::uintptr_t>(start) < mib << 20U;
    if (isInside && line.find("pyplex-common") != std::string::npos) bytes += end - first;
  }
  return bytes >> 20U;
}

TEST(CommonPages, EqualOnesAreSharedAndStayPrivateToWrite) {
  constexpr std::size_t kEntries = 3 << 20;
  Namespace first(withPrivateHeap()), second(withPrivateHeap());
  const auto tableIn = [](Namespace& space) {
    return static_cast<std::uintptr_t*>(space.load(fixture("tables")).findSymbol("table"));
  };
  std::uintptr_t* tables[] = {tableIn(first), tableIn(second)};
  EXPECT_GE(commonMib(tables[1], 24), 22U);
  EXPECT_EQ(commonMib(tables[0], 24), commonMib(tables[1], 24) + 1);
  tables[0][kEntries / 4] = 1;
  first.release();
  for (std::size_t i = 0; i < kEntries; ++i) {
    const auto own = reinterpret_cast<std::uintptr_t>(tables[1]);
    ASSERT_EQ(tables[1][i], i == kEntries / 2 ? own : i * i);
  }
}

TEST(Release, GivesStaticTlsBackToGlibc) {
  NamespaceOptions options = defaultOptions();
  options.privateHeap = true;
  for (int i = 0; i < 200; ++i) {
    Namespace space(options);
    space.load(fixture("mixed_tls"));
    space.release();
  }
}

TEST(Release, HostThreadsOutliveItWithoutRunningItsDestructors) {
  Workload workload, next;
  int before = 0, after = 0;
  const auto countThreadExit = workload.library.symbol<void(int*)>("countThreadExit");
  std::thread(countThreadExit, &before).join();
  std::promise<void> used;
  std::thread survivor([&] {
    countThreadExit(&after);
    workload.malloc(10);
    used.set_value();
    workload.done.wait();
    EXPECT_NE(next.malloc(10), nullptr);
  });
  used.get_future().wait();
  workload.space.release([&] { workload.released->set_value(); });
  survivor.join();
  EXPECT_EQ(before, 2);
  EXPECT_EQ(after, 0);
}

TEST(Release, KeepsWhatSomethingOutsideMayPointInto) {
  const auto staysAfter = [](const NamespaceOptions& options, auto action) {
    Workload workload(options);
    action(workload);
    return !workload.release() && isMapped(workload.code);
  };
  EXPECT_TRUE(staysAfter({}, [](Workload&) {}));
  EXPECT_FALSE(staysAfter(withPrivateHeap(), [](Workload& workload) {
    EXPECT_NE(workload.library.findSymbol("fmemopen"), nullptr);  // only a call counts
  }));
  EXPECT_TRUE(staysAfter(withPrivateHeap(), [](Workload& workload) {
    auto* open = workload.library.symbol<FILE*(void*, size_t, const char*)>("fmemopen");
    EXPECT_EQ(fclose(open(workload.malloc(100), 100, "w")), 0);
  }));
  EXPECT_TRUE(staysAfter(withPrivateHeap(), [](Workload& workload) {
    FILE* stream = tmpfile();
    workload.library.symbol<void(FILE*, void*)>("setbuf")(stream, workload.malloc(BUFSIZ));
    fclose(stream);
  }));
  NamespaceOptions sharing = defaultOptions();
  sharing.privateHeap = true;
  EXPECT_TRUE(
      staysAfter(sharing, [](Workload& workload) { workload.space.load(fixture("shared")); }));
}

}  // namespace
}  // namespace pyplex::loader::test
