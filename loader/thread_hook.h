// For the runtime. These are exported from the library, but not installed.
#pragma once

#include <pyplex/loader.h>

#include <optional>

namespace pyplex::loader::detail {

class DestructorGate;

/// From now on, each thread calls `hook` when it first uses thread-local storage, a key or the heap
/// of any namespace, or as a namespace starts it. The hook must not call loaded code. There is one
/// hook for the process, and null removes it.
[[gnu::visibility("default")]] void setNewThreadHook(void (*hook)() noexcept) noexcept;

/// Calls `action` while only the threads that the namespace has started may run its thread-local
/// destructors. Those that a host thread has begun get about a second to finish first. A host
/// thread that ends meanwhile waits about a second, and then skips them. `action` ends the
/// namespace's program, so from now on pthread_exit unwinds none of its frames.
[[gnu::visibility("default")]] void runWithHostDestructorsPaused(Namespace& space,
                                                                 void (*action)());

/// Has finalize() run as late as possible: in release(), just before the memory goes, or else as
/// the process exits. Until then, the namespace's threads and the host may go on using its memory.
[[gnu::visibility("default")]] void finalizeBeforeRelease(Namespace& space) noexcept;

/// `report` runs once, on any thread, if the memory has to stay after release() or a crash: for
/// good, or for a thread that has not ended after some seconds. It must not throw.
[[gnu::visibility("default")]] void onMemoryStaying(Namespace& space,
                                                    std::function<void()> report) noexcept;
/// What keeps the memory, as a clause. It is an empty text if nothing in the namespace does, and
/// there is none once the memory has gone.
[[gnu::visibility("default")]] std::optional<std::string> whyMemoryStays(Namespace& space);

/// Returns most of the private heap's free pages to the system. It never waits.
[[gnu::visibility("default")]] void restHeap(Namespace& space) noexcept;

/// Says that this thread works for the namespace, until the scope ends. The namespace's handlers
/// then also get the thread's faults outside its libraries, as in code that it has generated.
class [[gnu::visibility("default")]] Visit {
 public:
  explicit Visit(Namespace & space) noexcept;
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

 private:
  const DestructorGate* outer_;
};

}  // namespace pyplex::loader::detail
