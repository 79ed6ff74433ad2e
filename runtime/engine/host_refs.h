// The host's objects that Python holds: tensors, functions, and what a function has returned.
//
// Python frees each when it drops it. But finalising Python leaves some objects alive, so the
// engine keeps a list, and frees the rest itself at two moments:
//
// 1. Once Python has been finalised, it drops the parts that keep the interpreter's own memory
//    alive, such as a result that the host passed back in. Otherwise the second moment never comes.
// 2. Once that memory has gone, so that no thread can be running the interpreter's code, it frees
//    the objects.
#pragma once

#include <memory>
#include <mutex>

#include "base/fork_guard.h"

namespace pyplex::detail {

class HostRefs;

/// A base for objects that are made with `new`, and that Python deletes from any thread.
class HostRef {
 public:
  /// `untilFinalized` is the part that is dropped at the first moment. If that moment has passed,
  /// it is dropped now, and isLate() is true.
  explicit HostRef(HostRefs& list, std::shared_ptr<void> untilFinalized = nullptr) noexcept;
  HostRef(const HostRef&) = delete;
  HostRef& operator=(const HostRef&) = delete;
  virtual ~HostRef();

  bool isLate() const noexcept { return isLate_; }

 private:
  friend class HostRefs;

  HostRefs& list_;
  std::shared_ptr<void> untilFinalized_;
  HostRef* next_ = nullptr;
  /// The pointer that points at this one.
  HostRef** link_;
  bool isLate_ = false;
};

/// Any thread may call it. A forked child leaves the list alone, since the lock may be held.
class HostRefs {
 public:
  /// Drops each HostRef's `untilFinalized` part. Call it once Python has been finalised.
  void dropAfterFinalizing() noexcept;
  /// Frees the remaining HostRefs. Call it once the interpreter's memory has gone.
  void releaseAll() noexcept;

 private:
  friend class HostRef;

  const base::ForkGuard fork_{};
  /// Guards these two, and the links and untilFinalized_ of each HostRef.
  std::mutex mutex_;
  HostRef* first_ = nullptr;
  bool isFinalized_ = false;
};

}  // namespace pyplex::detail
