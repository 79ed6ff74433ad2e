#pragma once

namespace pyplex::detail {

/// Says that this thread holds a lock which other interpreters need, while it runs Python. A crash
/// on it then ends the process, since a thread that has crashed gives no lock back.
class SharedLockMark {
 public:
  SharedLockMark() noexcept { add(+1); }
  SharedLockMark(const SharedLockMark&) = delete;
  SharedLockMark& operator=(const SharedLockMark&) = delete;
  ~SharedLockMark() { add(-1); }

  /// For a lock that no scope holds.
  static void add(int change) noexcept { count += change; }
  static bool isAbsent() noexcept { return count == 0; }

 private:
  // A signal handler reads it, and so must not have to allocate it.
  [[gnu::tls_model("initial-exec")]] static inline thread_local int count = 0;
};

}  // namespace pyplex::detail
