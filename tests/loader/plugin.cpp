// See plugin_host.c.
#include <pyplex/loader.h>

extern "C" [[gnu::visibility("default")]] int advanceInTwoCopies(const char* library) {
  pyplex::loader::Namespace first;
  pyplex::loader::Namespace second;
  return first.load(library).symbol<int(int)>("advance")(1) +
         second.load(library).symbol<int(int)>("advance")(1);
}
