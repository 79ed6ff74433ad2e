// For the runtime. These are exported from the library, but not installed.
#pragma once

namespace pyplex::loader {
class Namespace;
}

namespace pyplex::loader::detail {

/// From now on, each thread calls `hook` when it first uses thread-local storage, a key or the heap
/// of any namespace, or as a namespace starts it. The hook must not call loaded code. There is one
/// hook for the process, and null removes it.
[[gnu::visibility("default")]] void setNewThreadHook(void (*hook)() noexcept) noexcept;

/// Calls `action` while only the threads that the namespace has started may run its thread-local
/// destructors. Those that a host thread has begun get about a second to finish first. A host
/// thread that ends meanwhile waits about a second, and then skips them.
[[gnu::visibility("default")]] void runWithHostDestructorsPaused(Namespace& space,
                                                                 void (*action)());

}  // namespace pyplex::loader::detail
