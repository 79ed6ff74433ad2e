// For the runtime's crash reporter. It is exported from the library, but not installed.
#pragma once

namespace pyplex::loader::detail {

/// From now on, each thread calls `hook` when it first uses thread-local storage, a key or the heap
/// of any namespace, or as a namespace starts it. The hook must not call loaded code. There is one
/// hook for the process, and null removes it.
[[gnu::visibility("default")]] void setNewThreadHook(void (*hook)() noexcept) noexcept;

}  // namespace pyplex::loader::detail
