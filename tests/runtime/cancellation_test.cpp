// Cancelling calls, and what an interrupt leaves behind.

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kModel = R"(
import pyplex, host, threading, time
class Model:
    semaphore = threading.Semaphore()
    calls = 0
    def __call__(self):
        self.calls += 1
        return self.calls
    def spin(self):
        host.started()
        while True: pass
    def take_turns(self):
        host.started()
        while True:
            with self.semaphore:
                len("work")
    def clean_up_for_ever(self):
        try: self.spin()
        finally:
            while True: len("work")
    def use_a_thread(self):
        is_cancelled = pyplex.cancellation_check()
        def work():
            while not is_cancelled(): time.sleep(0.001)
        self.thread = threading.Thread(target=work)
        self.thread.start()
        self.spin()
    def thread_ends(self):
        self.thread.join(60)
        return not self.thread.is_alive() and not pyplex.is_cancelled()
    def is_free(self): return self.semaphore._value == 1
f = Model()
)";

class Cancelling : public ::testing::Test {
 protected:
  Cancelling() {
    manager_.registerFunction("host", "started", [this](const Args&, const Kwargs&) {
      ++started_;
      return Value();
    });
  }

  /// Cancels a call of the method once it runs, and waits until it has stopped.
  void cancelWhileRunning(const char* method) {
    const int before = started_;
    const Cancellation cancellation;
    auto call = model_.method(method).callAsync({}, {}, {.cancellation = cancellation});
    ASSERT_TRUE(eventually([&] { return started_ != before; }));
    cancellation.cancel();
    EXPECT_ERROR(Cancelled, "while it was running", call.get());
    EXPECT_TRUE(eventually([&] { return manager_.stats().busy == 0; }));
  }

  std::atomic<int> started_{0};
  const InterpreterManager manager_{optionsFor(1)};
  const ReplicatedObj model_ = define(manager_, kModel);
};

TEST_F(Cancelling, ACallThatWasCancelledFirstNeverRuns) {
  const Cancellation cancellation;
  cancellation.cancel();
  EXPECT_ERROR(Cancelled, "before it could start", model_({}, {}, {.cancellation = cancellation}));
  EXPECT_EQ(model_(), Value(1));
  EXPECT_EQ(model_.queueStats().cancelled, 1U);
}

TEST_F(Cancelling, ARunningCallStops) { cancelWhileRunning("spin"); }

TEST_F(Cancelling, CleanUpThatNeverEndsStopsToo) { cancelWhileRunning("clean_up_for_ever"); }

TEST_F(Cancelling, ASemaphoreIsGivenBack) {
  for (int round = 0; round < 50; ++round) {
    cancelWhileRunning("take_turns");
    ASSERT_EQ(model_.method("is_free")(), Value(true));
  }
}

TEST_F(Cancelling, AModelCanStopItsOwnThread) {
  cancelWhileRunning("use_a_thread");
  EXPECT_EQ(model_.method("thread_ends")(), Value(true));
}

}  // namespace
}  // namespace pyplex::testing
