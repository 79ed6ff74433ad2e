// pthread keys for loaded code. glibc has 1,024, and each copy of Python and torch takes 14, so the
// loader hands out keys of its own. The functions return what their pthread namesakes do.
#pragma once

#include <pthread.h>

#include "loader/support/mapping.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader::detail {

/// The key belongs to the namespace with this gate, which its destructor passes through.
int createKey(DestructorGate& gate, pthread_key_t* key, void (*destructor)(void*)) noexcept;
int deleteKey(pthread_key_t key) noexcept;
void* getKeyValue(pthread_key_t key) noexcept;
int setKeyValue(pthread_key_t key, const void* value) noexcept;

void deleteKeysOf(const DestructorGate& gate) noexcept;

void runKeyDestructors(ThreadState& thread);

/// Drops the destructors that lie in code which is about to be unmapped.
void forgetKeyDestructors(AddressRange code);

}  // namespace pyplex::loader::detail
