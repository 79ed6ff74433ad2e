#include "runtime/batching/split_call.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "runtime/batching/rows.h"
#include "runtime/values/containers.h"
#include "runtime/values/failures.h"

namespace pyplex::detail {
namespace {

class SplitCall : public std::enable_shared_from_this<SplitCall> {
 public:
  SplitCall(StartCall startCall, SplitSizes sizes, Args args, Kwargs kwargs,
            const CallOptions& options, ResultCallback done)
      : startCall_(std::move(startCall)),
        args_(std::move(args)),
        kwargs_(std::move(kwargs)),
        options_(options),
        done_(std::move(done)) {
    const std::size_t rows = sizes.rows;
    const std::size_t maxRows = sizes.maxRows;
    for (std::size_t first = 0; first < rows; first += maxRows) starts_.push_back(first);
    // BatchabilityCheck needs parts of two sizes.
    if (rows % maxRows == 0) starts_.push_back(rows - 1);
    results_.resize(starts_.size());
    starts_.push_back(rows);
  }

  /// Throws only if no part could be queued.
  void start(std::size_t concurrency) {
    const std::size_t lanes = std::clamp<std::size_t>(concurrency, 1, results_.size());
    lanes_ = lanes;
    next_ = 1;
    send(0);
    for (std::size_t lane = 1; lane < lanes; ++lane) advance(nullptr);
  }

 private:
  std::size_t rowsIn(std::size_t part) const { return starts_[part + 1] - starts_[part]; }

  void send(std::size_t part) {
    // Copies, so that a model that writes to its input leaves the whole call as it was.
    const auto cut = [&](Value& value) {
      value = withOwnTensors(sliceRows(value, starts_[part], rowsIn(part)));
    };
    Args args = args_;
    Kwargs kwargs = kwargs_;
    std::for_each(args.begin(), args.end(), cut);
    for (auto& [name, value] : kwargs) cut(value);
    CallOptions options = options_;
    if (part > 0) options.times = nullptr;
    startCall_(std::move(args), std::move(kwargs), options,
               [self = shared_from_this(), part](Value result, std::exception_ptr error) {
                 // It may be a view of the model's buffer, which the next call overwrites.
                 const auto keep = [&] { self->results_[part] = withOwnTensors(result); };
                 self->advance(error ? std::move(error) : catchAll(keep));
               });
  }

  /// A lane runs parts one after another. This starts its next, or ends it.
  void advance(std::exception_ptr error) noexcept {
    std::unique_lock lock(mutex_);
    if (!error_) error_ = std::move(error);
    if (error_ || next_ == results_.size()) {
      const bool isLast = --lanes_ == 0;
      lock.unlock();
      if (isLast) finish();
      return;
    }
    const std::size_t part = next_++;
    lock.unlock();
    if (std::exception_ptr failure = catchAll([&] { send(part); })) advance(std::move(failure));
  }

  bool canJoinResults() const {
    BatchabilityCheck check;
    for (std::size_t part = 0; part < results_.size(); ++part) {
      check.recordResult(results_[part], rowsIn(part), true);
      const auto state = check.state();
      if (state == BatchabilityCheck::State::Unknown ||
          state == BatchabilityCheck::State::Refuted || !canJoin(results_[0], results_[part])) {
        return false;
      }
    }
    return check.state() == BatchabilityCheck::State::Proven;
  }

  void finish() noexcept {
    // The first part has noted its own times. All that came after its wait counts as running.
    if (CallTimes* times = options_.times.get(); times != nullptr && times->ran) {
      times->ran = Clock::now() - created_ - times->queued;
    }
    Value joined;
    bool runsWhole = false;
    const std::exception_ptr error = error_ ? error_ : catchAll([&] {
      if (canJoinResults()) {
        joined = joinRows(results_);
      } else {
        startCall_(args_, kwargs_, options_, done_);
        runsWhole = true;
      }
    });
    if (!runsWhole) catchAll([&] { done_(std::move(joined), error); });
  }

  const Clock::time_point created_ = Clock::now();
  const StartCall startCall_;
  const Args args_;
  const Kwargs kwargs_;
  const CallOptions options_;
  const ResultCallback done_;
  /// Each part's first row, and then the number of rows.
  std::vector<std::size_t> starts_;
  /// Each is written by its part's callback, and read once all lanes have ended.
  std::vector<Value> results_;

  /// Guards the rest. No other lock is taken under it.
  std::mutex mutex_;
  std::size_t next_ = 0;
  std::size_t lanes_ = 0;
  std::exception_ptr error_;
};

}  // namespace

void callInParts(StartCall start, SplitSizes sizes, Args args, Kwargs kwargs,
                 const CallOptions& options, ResultCallback done) {
  std::make_shared<SplitCall>(std::move(start), sizes, std::move(args), std::move(kwargs), options,
                              std::move(done))
      ->start(sizes.concurrency);
}

}  // namespace pyplex::detail
