#pragma once

namespace pyplex::loader::detail {

class NamespaceState;

/// Unmaps what the namespace's code has mapped and not unmapped.
void unmapLeftovers(const NamespaceState& space) noexcept;

}  // namespace pyplex::loader::detail
