// Inference requests: HTTP, compression, JSON and binary tensors. Each input is read both as all
// that a connection receives and as a bare body, which a change in its length does not spoil.
#include "server/kserve/request.h"

#include <algorithm>

#include "server/http/compression.h"
#include "server/http/parser.h"
#include "server/kserve/response.h"
#include "server/kserve/route.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/serving.h"

namespace pyplex::fuzz {
namespace {

using namespace server;

constexpr std::size_t kMaxBodyBytes = 1 << 18;

/// Reads a response as a request whose inputs are its outputs.
std::vector<NamedTensor> readBack(Response response) {
  std::optional<std::size_t> jsonLength;
  if (!response.headers.empty()) {
    jsonLength = std::stoul(response.headers.substr(response.headers.find(':') + 1));
  }
  response.body.replace(response.body.find("\"outputs\""), 9, " \"inputs\"");
  Buffer body;
  body.append(response.body);
  try {
    return parseInferenceRequest(body, jsonLength).inputs.tensors;
  } catch (const RequestError& error) {
    throw std::logic_error(std::string("a response cannot be read back: ") + error.what());
  }
}

/// Answers as a model that returns its inputs would.
void echo(const Buffer& body, std::optional<std::size_t> jsonLength) {
  const InferenceRequest request = parseInferenceRequest(body, jsonLength);
  const std::vector<NamedTensor>& inputs = request.inputs.tensors;
  const auto answer = [](const std::vector<NamedTensor>& outputs, bool binary) {
    return writeInferenceResponse({"echo", "1"}, {std::nullopt, {}, binary}, outputs);
  };
  const std::vector<NamedTensor> copies = readBack(answer(inputs, true));
  require(std::equal(inputs.begin(), inputs.end(), copies.begin(), copies.end(), isSame),
          "tensors survive being written in binary");
  // JSON has only one NaN, so it is the texts that are compared.
  const std::string text = answer(inputs, false).body;
  require(answer(readBack({Status::Ok, text}), false).body == text,
          "tensors survive being written as JSON");
  writeInferenceResponse({"echo", "1"}, request.format, chooseOutputs(inputs, request.format, {}));
  bindToSomeModels(request.inputs);
}

/// The complete requests in `stream` up to the first bad one, if it arrives `step` bytes at a time.
std::vector<Request> receive(std::string_view stream, std::size_t step) {
  std::vector<Request> requests;
  unlessRefused([&] {
    std::optional<RequestParser> parser(std::in_place, kMaxBodyBytes);
    for (std::size_t arrived = 0; true;) {
      // A copy of just these bytes, so that ASan sees a read past them.
      const std::vector<char> bytes(stream.begin(), stream.begin() + arrived);
      const std::size_t used = parser->feed({bytes.data(), bytes.size()});
      require(used <= arrived, "the parser uses only what it is given");
      stream.remove_prefix(used);
      arrived -= used;
      if (parser->isDone()) {
        requests.push_back(std::move(parser->request()));
        if (!parser->keepsAlive()) return;
        parser.emplace(kMaxBodyBytes);
      } else if (used == 0) {
        if (arrived == stream.size()) return;
        arrived = std::min(arrived + step, stream.size());
      }
    }
  });
  return requests;
}

bool isSameRequest(const Request& a, const Request& b) {
  return a.method == b.method && a.target == b.target && a.authorization == b.authorization &&
         a.contentEncoding == b.contentEncoding && a.jsonLength == b.jsonLength &&
         a.body.view() == b.body.view();
}

void testConnection(std::string_view stream) {
  std::vector<Request> requests = receive(stream, stream.size());
  const std::vector<Request> again = receive(stream, 1 + stream.size() % 13 + stream.size() / 64);
  require(std::equal(requests.begin(), requests.end(), again.begin(), again.end(), isSameRequest),
          "requests do not depend on how their bytes arrive");
  for (Request& request : requests) {
    findRoute(request.target);
    chooseCoding(request.acceptEncoding);
    unlessRefused([&] {
      decompress(request, kMaxBodyBytes);
      require(request.body.size() <= kMaxBodyBytes, "a body keeps within the limit");
      echo(request.body, request.jsonLength);
    });
  }
}

/// A zero byte, which JSON never holds, comes between the JSON and any binary data.
void testBody(std::string_view input) {
  std::optional<std::size_t> jsonLength;
  if (input.find('\0') != input.npos) jsonLength = input.find('\0');
  Buffer body(jsonLength.value_or(0));
  body.append(input.substr(0, jsonLength.value_or(input.size())));
  if (jsonLength) body.append(input.substr(*jsonLength + 1));
  unlessRefused([&] { echo(body, jsonLength); });
}

}  // namespace

void testInput(std::string_view input) {
  testConnection(input);
  testBody(input);
}

}  // namespace pyplex::fuzz
