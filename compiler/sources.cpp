#include "compiler/sources.h"

namespace pyplex::compiler {

std::span<const Source> pythonSources() {
  static constexpr Source kSources[] = {
#include "compiler_python.inc"
  };
  return kSources;
}

std::span<const Source> nativeSources() {
  static constexpr Source kSources[] = {
#include "compiler_native.inc"
  };
  return kSources;
}

}  // namespace pyplex::compiler
