// The bodies that are no list of tensors: the generate extension's, OpenAI's and a raw one. Each
// input is read as all three, and as base64.
#include "server/json/base64.h"
#include "server/kserve/request.h"
#include "server/kserve/response.h"
#include "server/openai/messages.h"
#include "tests/fuzz/serving.h"

namespace pyplex::fuzz {
namespace {

using namespace server;

void requireOneLineOfJson(const std::string& text) {
  require(text.find_first_of("\r\n") == std::string::npos, "a model's text cannot end an event");
  try {
    JsonDocument(text, "a response").root();
  } catch (const RequestError&) {
    require(false, "a response is JSON");
  }
}

void testGenerate(std::string_view input, const Binder& model) {
  const InferenceRequest request = parseGenerateRequest(input, model.describe({}));
  bindTo(model, request.inputs);
  JoinedItems joined;
  for (int item = 0; item < 2; ++item) joined.add(request.inputs.tensors, std::size_t{1} << 20);
  requireOneLineOfJson(writeGenerateResponse({"echo", "1"}, request.format, joined.take()));
}

void testEmbeddings(std::string_view input) {
  const EmbeddingRequest request = parseEmbeddingRequest(input);
  const Shape shape{std::ssize(request.texts), 2};
  const NamedTensor vectors{"vectors", DType::Float16, shape, Tensor::zeros(shape, DType::Float16)};
  requireOneLineOfJson(writeEmbeddings(request, request.texts.size(), {vectors}, 1));
}

}  // namespace

void testInput(std::string_view input) {
  Buffer body;
  body.append(input);
  for (const Binder& model : someModels()) {
    unlessRefused([&] { testGenerate(input, model); });
    unlessRefused([&] { bindTo(model, parseRawRequest(body, model.describe({})).inputs); });
  }
  unlessRefused([&] { testEmbeddings(input); });
  unlessRefused([&] { fromBase64(input, "the input"); });
  require(fromBase64(toBase64(input), "the input") == input, "bytes survive base64");
  const NamedTensor text{.name = std::string(input), .shape = {1}, .strings = {std::string(input)}};
  requireOneLineOfJson(writeGenerateResponse({"echo", "1", input}, {}, {text}));
}

}  // namespace pyplex::fuzz
