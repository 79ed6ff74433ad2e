// Thread-local storage across several copies and the host's threads.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <thread>

#include "tests/loader/support.h"

namespace {

thread_local void (*onSetSpecific)() = nullptr;

}  // namespace

// A thread's first TLS access calls this on its slow path, which lets a test run code there.
// ThreadSanitizer calls it too, before it has set the thread up.
#if __has_cpp_attribute(clang::disable_sanitizer_instrumentation)
extern "C" [[clang::disable_sanitizer_instrumentation]] int pthread_setspecific(
    pthread_key_t, const void*) noexcept;
#endif
extern "C" [[gnu::visibility("default")]] int pthread_setspecific(pthread_key_t key,
                                                                  const void* value) noexcept {
  const auto real =
      reinterpret_cast<decltype(&pthread_setspecific)>(dlsym(RTLD_NEXT, "pthread_setspecific"));
  const int result = real(key, value);
  if (const auto hook = onSetSpecific) {
    onSetSpecific = nullptr;
    hook();
  }
  return result;
}

namespace pyplex::loader::test {
namespace {

class Barrier {
 public:
  explicit Barrier(unsigned count) { pthread_barrier_init(&barrier_, nullptr, count); }
  ~Barrier() { pthread_barrier_destroy(&barrier_); }
  void wait() { pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_;
};

TEST(Tls, DescriptorKeepsEveryRegister) {
  EXPECT_TRUE(ParsedFile(fixture("architecture")).has(Kind::TlsDescriptor, "probed"));
  const Library library = Namespace().load(fixture("architecture"));
  auto* findChangedRegister = library.symbol<long()>("findChangedRegister");
  auto* spoilRegisters = library.symbol<void()>("spoilRegisters");
  std::thread([&] {
    onSetSpecific = spoilRegisters;
    EXPECT_EQ(findChangedRegister(), -1) << "on the slow path";
    EXPECT_EQ(onSetSpecific, nullptr) << "the slow path was not taken";
    EXPECT_EQ(findChangedRegister(), -1) << "on the fast path";
  }).join();
}

// Half of the threads are older than the load. The fixture adds `step` to `variables` variables.
void checkFourCopiesOnEightThreads(const std::string& library, int initial, int variables) {
  std::vector<int (*)(int)> copies;
  Barrier loaded(9);
  const auto work = [&](int thread) {
    loaded.wait();
    for (int turn = 1; turn <= 3; ++turn) {
      for (int copy = 0; copy < 4; ++copy) {
        const int step = 10 * thread + copy;
        EXPECT_EQ(copies[copy](step), initial + variables * turn * step) << library;
      }
    }
  };
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back(work, i);
  for (int i = 0; i < 4; ++i) {
    copies.push_back(Namespace(defaultOptions()).load(library).symbol<int(int)>("advance"));
  }
  for (int i = 4; i < 8; ++i) threads.emplace_back(work, i);
  loaded.wait();
  for (std::thread& thread : threads) thread.join();
}

TEST(Tls, FourCopiesOnEightThreads) {
  for (const std::string& variant : variants()) {
    checkFourCopiesOnEightThreads(fixture("consumer", variant), 41 + 17, 2);
  }
}

// In a child, so that the static TLS is not gone for the other tests. Failures show in its output.
TEST(Tls, FourInitialExecCopiesOnEightThreads) {
  const std::string library = fixture("static_tls", variants().front());
  EXPECT_EQ(inChild([&] {
              checkFourCopiesOnEightThreads(library, 5, 1);
              _exit(testing::Test::HasFailure());
            }),
            "exit 0");
}

TEST(Tls, OnlyTheInitialExecVariablesTakeStaticRoom) {
  const std::string library = fixture("mixed_tls");
  EXPECT_TRUE(ParsedFile(library).has(Kind::TlsStatic));
  EXPECT_EQ(inChild([&] {
              for (int i = 0; i < 6; ++i) checkFourCopiesOnEightThreads(library, 5 + 2, 2);
              _exit(testing::Test::HasFailure());
            }),
            "exit 0");
}

TEST(Tls, KeysOutnumberGlibcsAndCostItNone) {
  auto* takeKeys = Namespace().load(fixture("services")).symbol<int(int)>("takeKeys");
  const auto nextHostKey = [] {
    pthread_key_t key = 0;
    pthread_key_create(&key, nullptr);
    pthread_key_delete(key);
    return key;
  };
  const pthread_key_t before = nextHostKey();
  EXPECT_EQ(takeKeys(3 * PTHREAD_KEYS_MAX), 3 * PTHREAD_KEYS_MAX);
  EXPECT_EQ(nextHostKey(), before);
}

TEST(Tls, HostThreadsEndBeforeAndAfterTheNamespace) {
  Namespace space;
  auto* arm = space.load(fixture("services")).symbol<void(int*)>("incrementAtThreadExit");
  int early = 0;
  int late = 0;
  std::thread(arm, &early).join();
  Barrier step(2);
  std::thread survivor([&] {
    arm(&late);
    step.wait();
    step.wait();
  });
  step.wait();
  space.finalize();
  step.wait();
  survivor.join();
  EXPECT_EQ(early, 1);
  EXPECT_EQ(late, 0) << "a destructor ran in a finalised namespace";
}

TEST(Tls, HostsKeyDestructorStillSeesItsThreadsVariables) {
  static int (*advance)(int) = nullptr;
  static int seen = 0;
  advance = Namespace(defaultOptions())
                .load(fixture("consumer", variants().front()))
                .symbol<int(int)>("advance");
  pthread_key_t key;
  ASSERT_EQ(pthread_key_create(&key, [](void*) { seen = advance(0); }), 0);
  std::thread([&] {
    advance(100);
    pthread_setspecific(key, &key);
  }).join();
  pthread_key_delete(key);
  EXPECT_EQ(seen, 41 + 17 + 200);
}

}  // namespace
}  // namespace pyplex::loader::test
