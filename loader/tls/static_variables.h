// glibc has about 1.6 KiB of static TLS to give out, for the whole process. A library with a single
// initial-exec variable normally takes room there for all its variables: that is 448 bytes for each
// copy of PyPI's libc10 on aarch64, and so three copies. Where the file shows how every variable is
// reached, only the initial-exec ones need to move.
#pragma once

#include <set>
#include <vector>

#include "loader/tls/module.h"

namespace pyplex::loader::detail {

/// The offsets in a library's own TLS that its relocations name.
struct TlsAccesses {
  std::set<std::uint64_t> initialExec;
  std::set<std::uint64_t> dynamic;
};

/// The initial-exec variables, if the full symbol table shows that they are local and that each
/// variable is reached in one way only, by a relocation of its own. Otherwise nothing.
std::vector<TlsVariable> findSeparableVariables(Bytes file, const TlsAccesses& accesses);

}  // namespace pyplex::loader::detail
