#include "runtime/replicas/warm_up_calls.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"

namespace pyplex::detail {
namespace {

/// How long to wait before looking at a busy interpreter again.
Clock::duration patienceWith(const Worker& worker) {
  return std::clamp<std::chrono::milliseconds>(worker.options().gracePeriod,
                                               std::chrono::milliseconds(10), base::kForever);
}

}  // namespace

/// Tells the waiting thread that a call has begun.
struct WarmUpCalls::Progress {
  std::mutex mutex;
  std::condition_variable changed;
};

WarmUpCalls::WarmUpCalls(Work work, Deadline deadline, std::optional<Clock::duration> timeout,
                         std::shared_ptr<Lane> lane)
    : work_(std::move(work)),
      deadline_(deadline),
      timeout_(timeout),
      lane_(std::move(lane)),
      progress_(std::make_shared<Progress>()) {}

WarmUpCalls::Call WarmUpCalls::start(const std::shared_ptr<Worker>& worker, Seat& seat) const {
  Scheduler& scheduler = worker->scheduler();
  CallRequest request{.work = work_,
                      .deadline = deadline_,
                      .seat = &seat,
                      .skipsStuck = true,
                      .runLimit = timeout_,
                      .lane = lane_};
  Call call{worker, &seat, nullptr};
  // If this thread holds the seat, the call begins at once.
  if (timeout_ && ThreadLease::find(seat) == nullptr) {
    call.hasBegun = std::make_shared<bool>(false);
    request.work = [work = work_, progress = progress_, hasBegun = call.hasBegun](
                       ThreadLease& lease, PyplexInterruptTarget* target) {
      {
        const std::lock_guard lock(progress->mutex);
        *hasBegun = true;
      }
      progress->changed.notify_all();
      return work(lease, target);
    };
  }
  call.scheduled = ScheduledCall::start(scheduler, std::move(request));
  return call;
}

bool WarmUpCalls::awaitTurn(const Call& call) const {
  if (!call.hasBegun) return true;
  const auto& callsStarted = call.seat->calls;
  std::unique_lock lock(progress_->mutex);
  for (;;) {
    const auto before = callsStarted.load();
    if (progress_->changed.wait_for(lock, patienceWith(*call.worker),
                                    [&] { return *call.hasBegun || isPastDeadline(); })) {
      return true;
    }
    if (callsStarted.load() == before) return false;
  }
}

Value WarmUpCalls::runOn(const Workers& workers) {
  Value result;
  for (std::size_t seat = 0; !workers.empty() && seat < workers.front()->replicasOfEach(); ++seat) {
    Value some = runOnSeat(workers, seat);
    if (!some.isNone()) result = std::move(some);
  }
  return result;
}

Value WarmUpCalls::runOnSeat(const Workers& workers, std::size_t number) {
  std::vector<Call> calls;
  calls.reserve(workers.size());
  std::exception_ptr firstError;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const ShutdownError&) {
      return;
    } catch (...) {
      if (!firstError) firstError = std::current_exception();
    }
  };
  for (const auto& worker : workers) {
    if (!worker->isStuck())
      attempt([&] { calls.push_back(start(worker, worker->slot().seats[number])); });
  }
  // Every call that runs is waited for, so that each one is stopped at the deadline.
  Value result;
  for (const Call& call : calls) {
    attempt([&] {
      if (awaitTurn(call)) {
        result = call.scheduled->wait();
      } else {
        queued_.push_back(call);
      }
    });
  }
  if (firstError) std::rethrow_exception(firstError);
  return result;
}

Value WarmUpCalls::awaitQueued() {
  while (!queued_.empty()) {
    auto next = queued_.end();
    std::unique_lock lock(progress_->mutex);
    progress_->changed.wait_for(lock, patienceWith(*queued_.front().worker), [&] {
      next = std::find_if(queued_.begin(), queued_.end(),
                          [this](const Call& call) { return *call.hasBegun || isPastDeadline(); });
      return next != queued_.end();
    });
    lock.unlock();
    if (next != queued_.end()) return next->scheduled->wait();
    std::erase_if(queued_, [](const Call& call) {
      const Workers serving = call.worker->scheduler().workers();
      return call.worker->isStuck() || std::count(serving.begin(), serving.end(), call.worker) == 0;
    });
  }
  return {};
}

}  // namespace pyplex::detail
