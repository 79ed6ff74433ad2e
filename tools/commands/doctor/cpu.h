// What the CPU offers to torch's kernels. A port defines describeCpu in <arch>.cpp.
#pragma once

#include <string>
#include <vector>

namespace pyplex::tools {

struct Cpu {
  struct Feature {
    const char* name;
    bool isPresent;
  };

  const char* architecture;
  /// Empty if it is not known.
  std::string model;
  /// The extensions that decide how fast a model runs.
  std::vector<Feature> features;
  /// 0 without SVE.
  int sveBits = 0;
};

Cpu describeCpu();

}  // namespace pyplex::tools
