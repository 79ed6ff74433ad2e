// The bodies of inference responses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"
#include "server/inference/request.h"

namespace pyplex::server {

/// `outputs` are what chooseOutputs made for `format`. Throws RequestError.
Response writeInferenceResponse(const Origin& origin, const ResponseFormat& format,
                                const std::vector<NamedTensor>& outputs);

/// The generate extension's object, with a key for each output. It is all on one line.
std::string writeGenerateResponse(const Origin& origin, const ResponseFormat& format,
                                  const std::vector<NamedTensor>& outputs);

/// Joins a generator's items into one result: pieces of text end to end, and the rest as an array.
class JoinedItems {
 public:
  /// Throws RequestError if an output changes its datatype, or all of them pass `maxBytes`.
  void add(const std::vector<NamedTensor>& item, std::size_t maxBytes);
  std::vector<NamedTensor> take();

 private:
  struct Output {
    std::string name;
    Datatype datatype;
    std::string numbers{};
    std::vector<std::string> strings{};
  };
  std::vector<Output> outputs_;
  std::size_t bytes_ = 0;
};

}  // namespace pyplex::server
