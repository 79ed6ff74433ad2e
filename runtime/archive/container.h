// What a zip file and a folder have in common.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/archive/files.h"
#include "runtime/archive/memory_budget.h"

namespace pyplex::archive {

/// A file within a container. Nothing about it has been checked yet.
struct Member {
  std::string path;
  std::uint64_t size = 0;
};

/// Where in the memory file a member goes.
struct Destination {
  std::size_t member = 0;
  std::uint64_t offset = 0;
};

/// Its functions throw FormatError or std::system_error.
class Container {
 public:
  virtual ~Container() = default;
  virtual const std::vector<Member>& members() const = 0;
  /// Unpacks members, and checks them as far as the container allows. Call it once.
  virtual void extract(const std::vector<Destination>& destinations, MemoryFile& out) = 0;
};

/// What `input` views must outlive the result.
std::unique_ptr<Container> openZip(const Input& input, const MemoryBudget& budget);
std::unique_ptr<Container> openFolder(const std::string& path);

}  // namespace pyplex::archive
