// Lets a signal handler find the bridge of each running interpreter, to walk Python's stack.
#pragma once

#include <cstddef>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

/// Includes one interpreter in forEach, from attach until detach.
class StackSource {
 public:
  struct Entry;
  using Visitor = void (*)(void* context, std::size_t interpreter, const PyplexBridge&) noexcept;

  void attach(std::size_t interpreter, const PyplexBridge& bridge);
  /// Waits for any visitor, which may be running the bridge's code.
  void detach() noexcept;

  /// It takes no lock and allocates nothing. One thread at a time may call it, and must then call
  /// endVisit, even if it has jumped out of it.
  static void forEach(Visitor visit, void* context) noexcept;
  static void endVisit() noexcept;

 private:
  Entry* entry_ = nullptr;
};

}  // namespace pyplex::detail
