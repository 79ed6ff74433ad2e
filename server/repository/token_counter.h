// Counting the tokens in a request's texts, with the model's own tokenizer.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace pyplex::server {

/// Any thread may use it.
class TokenCounter {
 public:
  TokenCounter() = default;
  /// It calls the model's count_tokens(texts), or else its tokenizer(texts), if it has either.
  TokenCounter(std::string modelName, const ReplicatedObj& model);

  /// Gives `done` the total, perhaps before it returns. That is 0 if the model cannot tell.
  void count(const std::vector<std::string>& texts, const CallOptions& options,
             std::function<void(std::size_t tokens)> done) const;

 private:
  std::string modelName_;
  ReplicatedObj method_;
  /// Whether that is count_tokens.
  bool counts_ = false;
};

}  // namespace pyplex::server
