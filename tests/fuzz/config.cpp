// The configuration file beside a served model.
#include "server/repository/config.h"

#include "server/errors.h"
#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {

void testInput(std::string_view input) try {
  const server::ModelConfig config = server::parseConfig(input, 1 << 20);
  require(config.versions.count > 0 && (!config.batching || config.batching->maxSize > 0),
          "counts are above zero");
  require(config.requestTimeout.value_or(1) > 0 && config.loadTimeout.value_or(1) > 0 &&
              (!config.batching || config.batching->maxWait >= 0),
          "no time is negative");
  for (const std::vector<server::NamedTensor>& inputs : config.warmUps) {
    for (const server::NamedTensor& tensor : inputs) {
      requireReadable(tensor.tensor.data(), tensor.tensor.nbytes());
      if (!config.inputs.empty()) config.inputs.front().mismatch(tensor);
    }
  }
} catch (const server::RequestError&) {
}

}  // namespace pyplex::fuzz
