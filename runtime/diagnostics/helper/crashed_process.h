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
  /// The offset in the file that is mapped at `start`.
  std::uint64_t offset = 0;
  /// Empty for generated code.
  std::string path;
};

class CrashedProcess {
 public:
  /// `maps` is the process's open /proc/PID/maps, which this reads and closes.
  CrashedProcess(int socket, int maps);

  /// Returns false if the memory is not readable in the crashed process.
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
