// Shows private libraries to debuggers. Since glibc 2.35, ld.so's r_debug heads a chain with one
// list of libraries for each dlmopen namespace, and gdb 13 follows it. We add ours to that chain.
#pragma once

#include <link.h>

#include <span>

namespace pyplex::loader::detail {

/// glibc's r_debug_extended, which older headers lack.
struct DebugRecord {
  r_debug base;
  DebugRecord* next;
};

/// Once it has held a library, it must stay where it is for the life of the process.
class DebuggerList {
 public:
  /// Links the maps in this order, and tells a debugger if there is one.
  void update(std::span<link_map* const> maps) noexcept;

 private:
  DebugRecord record_{};
};

}  // namespace pyplex::loader::detail
