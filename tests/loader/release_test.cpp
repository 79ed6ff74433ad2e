// Giving a namespace's memory back, and keeping it where that would not be safe.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "tests/loader/support.h"

namespace pyplex::loader::test {
namespace {

struct Tenant {
  explicit Tenant(const NamespaceOptions& options = withPrivateHeap(),
                  const std::string& name = "tenant")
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
  Tenant tenant, neighbour;
  const size_t page = getpagesize();
  auto* pages = static_cast<char*>(tenant.library.symbol<void*(size_t)>("mapPages")(3 * page));
  // The middle page changes hands.
  tenant.library.symbol<int(void*, size_t)>("munmap")(pages + page, page);
  ASSERT_EQ(mmap(pages + page, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            pages + page);
  const std::vector<void*> own = {
      tenant.code, tenant.malloc(10), tenant.malloc(1 << 20), tenant.malloc(64 << 20),
      pages,       pages + 2 * page};
  void* others = neighbour.malloc(10);

  ASSERT_TRUE(tenant.release());
  for (void* address : own) EXPECT_FALSE(isMapped(address));
  EXPECT_TRUE(isMapped(pages + page) && isMapped(others) && isMapped(neighbour.code));
  EXPECT_TRUE(tenant.space.libraries().empty());
  EXPECT_THROW(tenant.space.load(fixture("tenant")), LoadError);
  munmap(pages + page, page);
}

TEST(Release, WaitsForTheLastThreadHoweverItEnds) {
  for (const int leaveByExit : {0, 1}) {
    Tenant tenant;
    const int wakeUp = tenant.library.symbol<int(int)>("startThread")(leaveByExit);
    EXPECT_FALSE(tenant.release());
    EXPECT_TRUE(isMapped(tenant.code));
    ASSERT_EQ(write(wakeUp, "", 1), 1);
    tenant.done.get();
    close(wakeUp);
  }
}

TEST(Release, StopsAThreadPoolThatStopsForAFork) {
  Tenant tenant(withPrivateHeap(), "landlord");
  tenant.space.load(fixture("tenant"));  // as threadpoolctl opens the libraries that it finds
  tenant.library.symbol<void()>("startPool")();
  EXPECT_TRUE(tenant.release());
}

TEST(Release, StopsThePoolOnceTheOtherThreadsHaveEnded) {
  Tenant tenant(withPrivateHeap(), "landlord");
  tenant.library.symbol<void()>("startPool")();
  const int wakeUp = tenant.space.load(fixture("giver")).symbol<int(int)>("startThread")(0);
  EXPECT_FALSE(tenant.release());
  ASSERT_EQ(write(wakeUp, "", 1), 1);
  EXPECT_EQ(tenant.done.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  close(wakeUp);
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
  Tenant tenant, next;
  int before = 0, after = 0;
  const auto countThreadExit = tenant.library.symbol<void(int*)>("countThreadExit");
  std::thread(countThreadExit, &before).join();
  std::promise<void> used;
  std::thread survivor([&] {
    countThreadExit(&after);
    tenant.malloc(10);
    used.set_value();
    tenant.done.wait();
    EXPECT_NE(next.malloc(10), nullptr);
  });
  used.get_future().wait();
  tenant.space.release([&] { tenant.released->set_value(); });
  survivor.join();
  EXPECT_EQ(before, 2);
  EXPECT_EQ(after, 0);
}

TEST(Release, KeepsWhatSomethingOutsideMayPointInto) {
  const auto staysAfter = [](const NamespaceOptions& options, auto action) {
    Tenant tenant(options);
    action(tenant);
    return !tenant.release() && isMapped(tenant.code);
  };
  EXPECT_TRUE(staysAfter({}, [](Tenant&) {}));
  EXPECT_FALSE(staysAfter(withPrivateHeap(), [](Tenant& tenant) {
    EXPECT_NE(tenant.library.findSymbol("fmemopen"), nullptr);  // only a call counts
  }));
  EXPECT_TRUE(staysAfter(withPrivateHeap(), [](Tenant& tenant) {
    auto* open = tenant.library.symbol<FILE*(void*, size_t, const char*)>("fmemopen");
    EXPECT_EQ(fclose(open(tenant.malloc(100), 100, "w")), 0);
  }));
  EXPECT_TRUE(staysAfter(withPrivateHeap(), [](Tenant& tenant) {
    FILE* stream = tmpfile();
    tenant.library.symbol<void(FILE*, void*)>("setbuf")(stream, tenant.malloc(BUFSIZ));
    fclose(stream);
  }));
  NamespaceOptions sharing = defaultOptions();
  sharing.privateHeap = true;
  EXPECT_TRUE(staysAfter(sharing, [](Tenant& tenant) { tenant.space.load(fixture("shared")); }));
}

}  // namespace
}  // namespace pyplex::loader::test
