// gRPC's ModelInferRequest, with raw and typed contents.
#include "base/text.h"
#include "server/grpc/messages.h"
#include "server/grpc/rpc.h"
#include "server/grpc/wire.h"
#include "tests/fuzz/serving.h"

namespace pyplex::fuzz {
namespace {

using namespace server;

/// A response is a request, but for the number of the field that has the raw contents.
std::vector<NamedTensor> readBack(std::string_view response) try {
  constexpr std::uint32_t kRawOutputs = 6, kRawInputs = 7;
  std::string request;
  WireWriter writer(request);
  forEachField(response, [&](const WireField& field) {
    addString(writer, field.number() == kRawOutputs ? kRawInputs : field.number(), field.bytes());
  });
  Buffer body;
  body.append(request);
  return parseInferMessage(body).inputs.tensors;
} catch (const RequestError& error) {
  throw std::logic_error(std::string("a response cannot be read back: ") + error.what());
}

void echo(std::string_view input) {
  parseInferHeader(input);
  Buffer body;
  body.append(input);
  const InferenceRequest request = parseInferMessage(body);
  const std::vector<NamedTensor>& inputs = request.inputs.tensors;
  const std::vector<NamedTensor> copies = readBack(writeInferMessage({"echo", "1"}, {}, inputs));
  require(std::equal(inputs.begin(), inputs.end(), copies.begin(), copies.end(), isSame),
          "tensors survive a response");
  bindToSomeModels(request.inputs);
  writeStreamMessage({"echo", "1"}, request.format, chooseOutputs(inputs, request.format, {}),
                     true);
}

}  // namespace

void testInput(std::string_view input) {
  unlessRefused([&] { echo(input); });
  require(base::isUtf8(rpcStatusOf({ErrorKind::Internal, std::string(input)}).message),
          "a status is text");
}

}  // namespace pyplex::fuzz
