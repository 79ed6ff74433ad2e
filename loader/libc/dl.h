#pragma once

#include <dlfcn.h>

namespace pyplex::loader::detail {

class NamespaceState;

/// dladdr, for the namespace's libraries and the host's.
int describeAddress(NamespaceState& space, const void* address, Dl_info* info) noexcept;

}  // namespace pyplex::loader::detail
