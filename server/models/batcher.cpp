#include "server/models/batcher.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

#include "server/models/batch.h"
#include "server/support/time.h"

namespace pyplex::server {
namespace {

using Evidence = RowEvidence::State;

struct Member {
  Call call;
  std::size_t rows;
  Clock::time_point deadline;
  Done done;
};

struct Batch {
  std::list<Member> members;
  std::size_t rows = 0;
  Clock::time_point leavesAt;
};

/// Calls that cannot even be refused are dropped, and their connections then close.
template <typename Step>
void unlessOutOfMemory(Step step) try {
  step();
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace

class Batcher::State : public std::enable_shared_from_this<State> {
 public:
  State(BatchingConfig config, Target target) : config_(config), target_(std::move(target)) {}

  void submit(Member member) {
    std::unique_lock lock(mutex_);
    if (member.rows == 0 || member.rows >= config_.maxSize || evidence_.state() == Evidence::None ||
        evidence_.state() == Evidence::Refuted) {
      lock.unlock();
      return runAlone(member);
    }
    auto batch = std::find_if(waiting_.begin(), waiting_.end(), [&](const Batch& open) {
      return open.rows + member.rows <= config_.maxSize &&
             canJoin(open.members.front().call, member.call);
    });
    const bool isNew = batch == waiting_.end();
    const std::size_t rows = member.rows;
    std::list<Member> added;
    added.push_back(std::move(member));
    if (isNew) {
      // Waiting never takes more than a quarter of the time that the call has.
      const Clock::time_point now = Clock::now();
      const auto wait = std::min(fromSeconds(config_.maxWait), (added.front().deadline - now) / 4);
      batch = waiting_.insert(waiting_.end(), {{}, 0, now + wait});
    }
    batch->members.splice(batch->members.end(), added);
    batch->rows += rows;
    if (isNew || batch->rows == config_.maxSize) changed_.notify_one();
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const Clock::time_point now = Clock::now();
      Clock::time_point wakeAt = now + std::chrono::hours(1);
      std::list<Member> expired;
      std::list<Batch> leaving;
      for (auto next = waiting_.begin(); next != waiting_.end();) {
        const auto batch = next++;
        while (!batch->members.empty() && batch->members.front().deadline <= now) {
          batch->rows -= batch->members.front().rows;
          expired.splice(expired.end(), batch->members, batch->members.begin());
        }
        const bool hasRoom = running_ < target_.concurrency;
        if (batch->members.empty()) {
          waiting_.erase(batch);
        } else if (hasRoom && (batch->rows == config_.maxSize || batch->leavesAt <= now)) {
          leaving.splice(leaving.end(), waiting_, batch);
          ++running_;
        } else {
          wakeAt = std::min(wakeAt, hasRoom ? batch->leavesAt : batch->members.front().deadline);
        }
      }
      if (expired.empty() && leaving.empty()) {
        changed_.wait_until(lock, wakeAt);
        continue;
      }
      lock.unlock();
      // The target refuses these, as it does any call that is too late.
      for (Member& member : expired) unlessOutOfMemory([&] { runAlone(member); });
      for (Batch& batch : leaving) unlessOutOfMemory([&] { launch(batch); });
      // These may hold the last references to the model, and so to this batcher.
      expired.clear();
      leaving.clear();
      lock.lock();
    }
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }

 private:
  void runAlone(Member& member) {
    target_.run(std::move(member.call), member.deadline,
                [self = shared_from_this(), rows = member.rows, done = std::move(member.done)](
                    Outputs outputs, const std::exception_ptr& error) {
                  if (!error && rows > 0) self->weigh(outputs, rows, false);
                  done(std::move(outputs), error);
                });
  }

  /// Adds a result to the evidence, and returns whether a batch's outputs may be parted.
  bool weigh(const Outputs& outputs, std::size_t rows, bool isJoined) {
    const std::lock_guard lock(mutex_);
    const Evidence before = evidence_.state();
    try {
      evidence_.note(outputs, rows, isJoined);
    } catch (const std::bad_alloc&) {
      return false;
    }
    const Evidence now = evidence_.state();
    if (now == Evidence::Refuted && before != now) target_.reportUnparted(true);
    if (now == Evidence::None && !std::exchange(hasReportedDelay_, true)) {
      target_.reportUnparted(false);
    }
    return now == Evidence::Proven;
  }

  void launch(Batch& leaving) {
    Call call;
    Done done;
    // A batch gets half of the time, so that the rest is there if one call has made it slow.
    Clock::time_point deadline = leaving.members.back().deadline;
    if (leaving.members.size() > 1) deadline -= (deadline - Clock::now()) / 2;
    try {
      target_.observe(leaving.rows);
      const auto batch = std::make_shared<Batch>();
      std::vector<const Call*> calls;
      for (const Member& member : leaving.members) calls.push_back(&member.call);
      call = calls.size() == 1 ? *calls[0] : join(calls);
      done = [self = shared_from_this(), batch](Outputs outputs, const std::exception_ptr& error) {
        self->finish(*batch, std::move(outputs), error);
      };
      *batch = std::move(leaving);
    } catch (const std::bad_alloc&) {
      return finish(leaving, {}, std::current_exception());
    }
    target_.run(std::move(call), deadline, std::move(done));
  }

  void finish(Batch& batch, Outputs outputs, const std::exception_ptr& error) {
    {
      const std::lock_guard lock(mutex_);
      --running_;
      if (!waiting_.empty()) changed_.notify_one();
    }
    const bool isJoined = batch.members.size() > 1;
    const bool canPart = !error && weigh(outputs, batch.rows, isJoined);
    if (!isJoined) return batch.members.front().done(std::move(outputs), error);
    if (!canPart) {
      for (Member& member : batch.members) runAlone(member);
      return;
    }
    std::size_t first = 0;
    for (Member& member : batch.members) {
      Outputs own;
      std::exception_ptr failure;
      try {
        own = sliceRows(outputs, first, member.rows);
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
      member.done(std::move(own), failure);
      first += member.rows;
    }
  }

  const BatchingConfig config_;
  const Target target_;
  std::mutex mutex_;
  std::condition_variable changed_;
  /// The oldest first.
  std::list<Batch> waiting_;
  std::size_t running_ = 0;
  RowEvidence evidence_;
  bool hasReportedDelay_ = false;
  bool stopping_ = false;
};

Batcher::Batcher(BatchingConfig config, Target target)
    : state_(std::make_shared<State>(config, std::move(target))),
      thread_([state = state_] { state->work(); }) {}

Batcher::~Batcher() {
  state_->stop();
  // This may be that very thread, or a network thread, which must not wait.
  thread_.detach();
}

void Batcher::submit(Call call, Clock::time_point deadline, Done done) {
  const std::size_t rows = rowsOf(call);
  state_->submit({std::move(call), rows, deadline, std::move(done)});
}

}  // namespace pyplex::server
