// Calls that leave glibc or the kernel with a pointer into the namespace, which it may follow at
// any later time. After one of them, the namespace's memory is never released.
#include <cstdio>

#include "loader/libc/overrides.h"
#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

constexpr std::string_view kRetaining[] = {
    // Streams that are flushed at exit.
    "fopencookie", "fmemopen", "open_memstream", "open_wmemstream",
    // Threads that we do not see start, or that live in the caller's memory.
    "clone", "thrd_create", "pthread_attr_setstack", "pthread_attr_setstackaddr", "timer_create",
    "mq_notify", "getaddrinfo_a", "aio_read", "aio_read64", "aio_write", "aio_write64", "aio_fsync",
    "aio_fsync64", "lio_listio", "lio_listio64",
    // Process-wide settings.
    "openlog", "initstate", "setstate", "register_printf_function", "register_printf_specifier",
    "register_printf_type", "pthread_mutexattr_setrobust"};

int setBuffering(NamespaceState& space, FILE* stream, char* buffer, int mode, std::size_t size) {
  if (buffer) space.teardown.pin("setvbuf");
  return setvbuf(stream, buffer, mode, size);
}

void setSizedBuffer(NamespaceState& space, FILE* stream, char* buffer, std::size_t size) {
  setBuffering(space, stream, buffer, buffer ? _IOFBF : _IONBF, size);
}

void setBuffer(NamespaceState& space, FILE* stream, char* buffer) {
  setSizedBuffer(space, stream, buffer, BUFSIZ);
}

}  // namespace

OverrideTable retentionOverrides() {
  OverrideTable table = {
      withCaller<setBuffering>("setvbuf"),
      withCaller<setSizedBuffer>("setbuffer"),
      withCaller<setBuffer>("setbuf"),
  };
  for (const std::string_view name : kRetaining) table.push_back({.name = name, .retains = true});
  for (Override& entry : table) entry.applies = hasPrivateHeap;
  return table;
}

}  // namespace pyplex::loader::detail
