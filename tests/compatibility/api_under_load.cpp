// Frozen: see README.md. Cancelling, queues, streams that do not block, and crashes.
#include <pyplex/pyplex.h>

#include <future>
#include <type_traits>

#include "check.h"

namespace {

using namespace pyplex;

static_assert(std::is_base_of_v<DeadlineExceeded, Overloaded>);
static_assert(std::is_base_of_v<Error, Cancelled> && std::is_base_of_v<Error, InterpreterCrashed>);

void useQueues(const ReplicatedObj& model) {
  CHECK(QueueOptions().priority == 0 && QueueOptions().maxConcurrency == 0);
  model.setQueueOptions({1, 2});
  CallOptions options;
  CHECK(options.priority == 0 && !options.cancellation && !options.times);
  options.priority = 3;
  options.cancellation = Cancellation();
  options.times = std::make_shared<CallTimes>();
  CHECK(model({"[7]"}, {}, options) == Value::list({7}));
  CHECK(options.times->ran && options.times->queued >= Clock::duration());

  std::promise<std::optional<Value>> first;
  ResultStream items = model.streamAsync({"[7]"});
  items.nextAsync([&](std::optional<Value> item, const std::exception_ptr&) {
    first.set_value(std::move(item));
  });
  CHECK(first.get_future().get() == Value(7));

  options.cancellation->cancel();
  CHECK(options.cancellation->isCancelled());
  CHECK_THROWS(Cancelled, model({"1"}, {}, options));
  const QueueStats stats = model.queueStats();
  CHECK(stats.queued == 0 && stats.openStreams == 1 && stats.shed == 0 && stats.cancelled == 1);
  CHECK(stats.reruns == 0);
}

}  // namespace

int main() {
  InterpreterOptions options;
  CHECK(!options.crashes.contain && options.crashes.maxReplacements == 0);
  CHECK(options.maxOpenStreams == 1024 && !LoadOptions().onSideEffect);
  CHECK(options.wakeUpPreemption);
  std::promise<bool> isReplaced;
  options.crashes = {true, 1, [&](std::size_t, const std::string&, bool willBeReplaced) {
                       isReplaced.set_value(willBeReplaced);
                     }};
  const InterpreterManager manager(options);
  const ReplicatedObj model = manager.replicate(
      [](InterpreterSession& session) { return session.eval("lambda text: eval(text)"); });
  CHECK_THROWS(InterpreterCrashed, model({"__import__('ctypes').string_at(1)"}));
  CHECK(isReplaced.get_future().get());
  CHECK(model({"(p := __import__('pyplex')).is_cancelled() or p.cancellation_check()()"}) == false);
  useQueues(model);
  const ManagerStats stats = manager.stats();
  CHECK(stats.crashes == 1 && stats.openStreams == 0 && stats.replacementsLeft == 0);
  std::puts("compatible");
}
