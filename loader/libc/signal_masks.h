#pragma once

#include <csignal>

namespace pyplex::loader::detail {

/// The signals that loaded code has itself blocked on this thread, without those that the host has.
sigset_t signalsBlockedByNamespaces() noexcept;

}  // namespace pyplex::loader::detail
