// Which interpreters the current thread holds.
#pragma once

#include <pyplex/session.h>

#include <atomic>
#include <cstdint>
#include <memory>

namespace pyplex::detail {

class Core;
class Instance;
struct Slot;

/// One thread's use of one interpreter, shared by all its sessions on it. It is kept between
/// sessions, so that starting one allocates nothing. Only its thread may call it, except release().
class Hold {
 public:
  /// A session from a lease that the caller has taken. The session returns the lease.
  static InterpreterSession adopt(Core& core, Slot& slot);

  /// This thread's hold on the interpreter, or null if it has no session on it.
  static Hold* find(const Instance& instance) noexcept;
  /// The same, for its latest session on any of the manager's interpreters.
  static Hold* find(const Core& core) noexcept;
  /// The index of the interpreter that this thread used last. Its caches are the warmest.
  static std::size_t preferredIndex() noexcept;

  /// Notes the Python thread state of this thread, to be released when the thread ends.
  static void keepThreadState(Instance& instance, void* state) noexcept;

  /// One more session. Throws SessionError if another thread has just ended the last one.
  InterpreterSession share();
  /// Ends one session.
  void release() noexcept;

  Instance& instance() const noexcept { return *instance_; }
  /// Whether the interpreter is running this thread: see Guest.
  bool isGuest() const noexcept { return guests_ != 0; }
  /// Whether operations run on this thread, and not on the interpreter's own. It stays the same
  /// throughout a session, because torch keeps its modes for each thread.
  bool runsHere() const noexcept { return runsHere_ || isGuest(); }
  /// Makes the session's later operations wait behind a late call on the interpreter's thread.
  void stopRunningHere() noexcept { runsHere_ = false; }

 private:
  friend class Guest;
  struct ThreadRecord;

  // `state_` is one word so that whichever thread ends the last session returns the lease, and
  // whichever of that and the thread's end comes last frees the hold.
  static constexpr std::uint32_t kThreadAlive = 1;
  static constexpr std::uint32_t kLeased = 2;
  static constexpr std::uint32_t kOneSession = 4;

  explicit Hold(std::shared_ptr<Instance> instance) noexcept : instance_(std::move(instance)) {}
  static Hold& of(Slot& slot);
  /// Adds a session. Returns whether the hold already had a lease.
  bool activate(bool leased) noexcept;
  bool isActive() const noexcept;
  void abandon() noexcept;

  const std::shared_ptr<Instance> instance_;
  std::atomic<std::uint32_t> state_{kThreadAlive};
  void* threadState_ = nullptr;
  int guests_ = 0;
  bool runsHere_ = false;
};

/// Marks code that an interpreter itself is running: a task on one of its own threads, or a host
/// function that Python called. Such code counts as holding a session, with or without a lease,
/// and runs operations where it is. Waiting for the interpreter would be waiting for itself.
class Guest {
 public:
  explicit Guest(Instance& instance);
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;
  ~Guest();

  Hold& hold() const noexcept { return hold_; }

 private:
  Hold& hold_;
};

/// The session's hold. Throws SessionError if it is not this thread's.
Hold& holdOf(const InterpreterSession& session);

}  // namespace pyplex::detail
