// Calls that leave glibc or the kernel with a pointer into the namespace, which it may follow at
// any later time. Each of them pins the namespace, so that its memory is never released.
#include <cstdio>

#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {
namespace {

void pinForCall(void* teardown, const char* name) noexcept {
  static_cast<Teardown*>(teardown)->pin(name);
}

int setBuffering(Teardown& teardown, FILE* stream, char* buffer, int mode, std::size_t size) {
  if (buffer) teardown.pin("setvbuf");
  return setvbuf(stream, buffer, mode, size);
}

void setSizedBuffer(Teardown& teardown, FILE* stream, char* buffer, std::size_t size) {
  setBuffering(teardown, stream, buffer, buffer ? _IOFBF : _IONBF, size);
}

void setBuffer(Teardown& teardown, FILE* stream, char* buffer) {
  setSizedBuffer(teardown, stream, buffer, BUFSIZ);
}

}  // namespace

void Teardown::addRetentionOverrides(OverrideTable& table) {
  table.add({"setvbuf"}, withContext<setBuffering>(*this));
  table.add({"setbuffer"}, withContext<setSizedBuffer>(*this));
  table.add({"setbuf"}, withContext<setBuffer>(*this));
  const Override pins = {.onCall = pinForCall, .context = this};
  // Streams that are flushed at exit.
  table.add({"fopencookie", "fmemopen", "open_memstream", "open_wmemstream"}, pins);
  // Threads that we do not see start, or that live in the caller's memory.
  table.add({"clone", "thrd_create", "pthread_attr_setstack", "pthread_attr_setstackaddr"}, pins);
  table.add({"timer_create", "mq_notify", "getaddrinfo_a", "lio_listio", "lio_listio64"}, pins);
  table.add({"aio_read", "aio_read64", "aio_write", "aio_write64"}, pins);
  table.add({"aio_fsync", "aio_fsync64"}, pins);
  // Process-wide settings.
  table.add({"openlog", "initstate", "setstate", "pthread_mutexattr_setrobust"}, pins);
  table.add({"register_printf_function", "register_printf_specifier"}, pins);
  table.add({"register_printf_type"}, pins);
}

}  // namespace pyplex::loader::detail
