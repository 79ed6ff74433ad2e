// The helper's side of helper_protocol.h: the memory and the mappings of the process that crashed.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace pyplex::crash {

/// A range of executable memory.
struct CodeMapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  /// Of `start`, in the file.
  std::uint64_t offset = 0;
  /// Empty for generated code.
  std::string path;
};

class CrashedProcess {
 public:
  /// It takes over the descriptor of the maps.
  CrashedProcess(int socket, int maps);

  /// False if the process cannot read there itself.
  bool read(std::uint64_t address, void* out, std::size_t size);
  /// Null if the address is not in code.
  const CodeMapping* findCode(std::uint64_t address) const;

 private:
  /// Empty if it cannot be read.
  const std::string& block(std::uint64_t address);

  int socket_;
  std::map<std::uint64_t, std::string> blocks_;
  /// Sorted by address.
  std::vector<CodeMapping> code_;
};

}  // namespace pyplex::crash
