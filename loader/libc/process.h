#pragma once

#include <sys/types.h>

#include <cstdio>
#include <list>
#include <utility>

namespace pyplex::loader::detail {

/// Guarded by the namespace's table mutex.
struct ProcessState {
  /// The streams from popen, with their children.
  std::list<std::pair<FILE*, pid_t>> pipes;
};

}  // namespace pyplex::loader::detail
