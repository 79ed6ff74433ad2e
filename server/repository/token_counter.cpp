#include "server/repository/token_counter.h"

#include <pyplex/errors.h>

#include <algorithm>

#include "server/errors.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// Reads a count for each text, the ids of each, or a Hugging Face tokenizer's dict.
std::size_t totalIn(const Value& result) {
  if (result.isDict()) return totalIn(result["input_ids"]);
  if (result.isTensor()) return static_cast<std::size_t>(result.toTensor().numel());
  std::size_t total = 0;
  for (const Value& text : result.toList()) {
    total += text.isInt()      ? static_cast<std::size_t>(std::max<std::int64_t>(text.toInt(), 0))
             : text.isTensor() ? totalIn(text)
                               : text.size();
  }
  return total;
}

/// A tokenizer's flat tensor holds ids, and one from count_tokens holds counts.
Value withCountsAsList(const Value& result) {
  if (!result.isTensor() || result.toTensor().shape().size() > 1) return result;
  return Value(result.toTensor().toVector<std::int64_t>());
}

}  // namespace

TokenCounter::TokenCounter(std::string modelName, const ReplicatedObj& model)
    : modelName_(std::move(modelName)) {
  for (const char* name : {"count_tokens", "tokenizer"}) {
    if (!method_ && model.hasattr(name)) {
      method_ = model.method(name);
      counts_ = std::string_view(name) == "count_tokens";
    }
  }
}

void TokenCounter::count(const std::vector<std::string>& texts, const CallOptions& options,
                         std::function<void(std::size_t)> done) const {
  if (!method_) return done(0);
  auto receive = [name = modelName_, counts = counts_, done = std::move(done)](
                     const Value& result, const std::exception_ptr& error) {
    std::size_t total = 0;
    try {
      if (error) std::rethrow_exception(error);
      total = totalIn(counts ? withCountsAsList(result) : result);
    } catch (const std::exception& cause) {
      // After a deadline or a cancellation, the model's own call fails in the same way.
      if (const Failure failure = describeFailure(cause); failure.kind == ErrorKind::Internal) {
        log(LogLevel::Warning, "tokens_not_counted", {{"model", name}, {"error", failure.message}});
      }
    }
    done(total);
  };
  method_.callAsync({Value(texts)}, {}, options, std::move(receive));
}

}  // namespace pyplex::server
