// .npy files. Whatever is read must come back the same once it is written.
#include "tools/support/npy.h"

#include <pyplex/errors.h>

#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {

void testInput(std::string_view input) {
  Value array;
  try {
    array = tools::decodeNpy(std::string(input));
  } catch (const Error&) {
    return;
  }
  require(tools::isArray(array), "what is read is an array");
  if (array.isTensor()) {
    const Tensor tensor = array.toTensor();
    require(tensor.isContiguous() && tensor.nbytes() < input.size(), "a tensor is the file's data");
  }
  // An empty list has no element type, so it is written as NumPy would: as floats.
  if (array == Value::list({})) array = Tensor::empty({0}, DType::Float64);
  require(tools::decodeNpy(tools::encodeNpy(array)) == array, "an array survives being written");
}

}  // namespace pyplex::fuzz
