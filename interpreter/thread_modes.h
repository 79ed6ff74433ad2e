// Keeps one call's autocast, default device and other modes from reaching the next. Needs the GIL.
#pragma once

#include <array>
#include <cstdint>

#include "interpreter/support.h"

namespace pyplex::bridge {

/// As it ends, it gives this thread the modes of torch that it had. That costs next to nothing
/// unless they have changed. It does nothing before torch 2.0.
class ThreadModes {
 public:
  explicit ThreadModes(bool isActive);
  ThreadModes(const ThreadModes&) = delete;
  ThreadModes& operator=(const ThreadModes&) = delete;
  ~ThreadModes();

  /// Turning on any mode changes it. A thread with none has zeros.
  struct Fingerprint {
    std::array<std::uint64_t, 2> dispatchKeys{};
    std::int64_t functionModes = 0;
    bool operator==(const Fingerprint&) const = default;
  };

 private:
  bool isActive_;
  Fingerprint before_;
  /// A _pyplex.thread_modes.Modes, or null for the defaults.
  py::object saved_;
};

}  // namespace pyplex::bridge
