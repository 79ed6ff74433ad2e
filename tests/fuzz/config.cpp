// The configuration file beside a served model.
#include "server/models/config.h"

#include <cstdlib>
#include <new>

#include "server/support/refusal.h"
#include "tests/fuzz/fuzz.h"

// A file may rightly ask for gigabytes of zeros to warm up with. Tensors are allocated by this, so
// here the memory runs out early.
void* operator new(std::size_t size, std::align_val_t alignment) {
  void* memory = nullptr;
  if (size > (1 << 20) || posix_memalign(&memory, static_cast<std::size_t>(alignment), size) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }

namespace pyplex::fuzz {

void testInput(std::string_view input) try {
  const server::ModelConfig config = server::parseConfig(input);
  require(config.versions > 0 && (!config.batching || config.batching->maxSize > 0),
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
} catch (const server::Refusal&) {
} catch (const std::bad_alloc&) {
}

}  // namespace pyplex::fuzz
