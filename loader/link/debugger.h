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

/// Lists the maps in `record` in this order, and tells a debugger if there is one. Once it has
/// listed a library, the record is in glibc's chain, and must live as long as the process.
void showToDebuggers(DebugRecord& record, std::span<link_map* const> maps) noexcept;

}  // namespace pyplex::loader::detail
