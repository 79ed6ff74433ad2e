// What the runtime reads from an executable or a library, through libelf.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace pyplex::detail {

struct ElfSummary {
  /// "x86-64", "aarch64" and so on.
  std::string architecture;
  /// The libraries that it names as dependencies.
  std::vector<std::string> needed;
};

/// Empty if the file cannot be read or is not ELF. Throws std::system_error for lack of resources.
std::optional<ElfSummary> summarizeElf(const std::string& path);

/// This process's, spelled as in ElfSummary.
std::string ownArchitecture();

}  // namespace pyplex::detail
