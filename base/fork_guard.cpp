#include "base/fork_guard.h"

#include <pthread.h>

namespace pyplex::base {

std::atomic<std::uint32_t> ForkGuard::forkDepth{0};
const int ForkGuard::countsForks = pthread_atfork(nullptr, nullptr, [] { ++forkDepth; });

}  // namespace pyplex::base
