// How a crashed process talks to the program that prints its native stack.
//
// libdw allocates, takes locks and opens files, and a crashed process can be trusted with none of
// that. So it starts a fresh program, and only hands over its memory. That goes through a socket,
// because containers forbid ptrace, and a server that has dropped its privileges may not open its
// own /proc/self/mem.
//
// The helper sends the address of a block. The answer is the block, or a single byte if it cannot
// be read. The helper writes the report itself, and exits with 0 once the report is complete.
#pragma once

#include <cstddef>

namespace pyplex::detail {

/// The helper's file, which is installed beside the bridges.
inline constexpr const char* kCrashHelperName = "crash-helper";

/// Blocks are aligned, and no larger than a page, so each is readable whole or not at all.
inline constexpr std::size_t kMemoryBlockSize = 4096;

/// The helper's arguments, by position. Each is a number.
enum HelperArgument {
  kHelperSocket = 1,
  /// An open /proc/PID/maps.
  kHelperMaps,
  kHelperOutput,
  /// The address of the signal's ucontext_t.
  kHelperContext,
  kHelperArgumentCount,
};

}  // namespace pyplex::detail
