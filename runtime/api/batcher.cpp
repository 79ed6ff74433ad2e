#include <pyplex/batcher.h>
#include <pyplex/errors.h>

#include <utility>

#include "runtime/batching/batch_queue.h"

namespace pyplex {

Batcher::Batcher(ReplicatedObj model, BatcherOptions options)
    : queue_(std::make_shared<detail::BatchQueue>(std::move(model), std::move(options))) {}

detail::BatchQueue& Batcher::queue() const {
  if (!queue_) throw InvalidArgument("the Batcher has been moved from");
  return *queue_;
}

Value Batcher::operator()(const Args& args, const Kwargs& kwargs,
                          const CallOptions& options) const {
  return queue().call(args, kwargs, options);
}

void Batcher::callAsync(Args args, Kwargs kwargs, const CallOptions& options,
                        ResultCallback done) const {
  if (!done) throw InvalidArgument("callAsync's callback is empty");
  queue().callAsync(std::move(args), std::move(kwargs), options, std::move(done));
}

std::future<Value> Batcher::callAsync(Args args, Kwargs kwargs, const CallOptions& options) const {
  std::future<Value> future;
  callAsync(std::move(args), std::move(kwargs), options, detail::callbackFor(future));
  return future;
}

}  // namespace pyplex
