// Tries to start a manager while it is being opened, and later keeps one in a static.

#include <pyplex/pyplex.h>

#include <cstdio>

namespace {

[[gnu::constructor]] void startTooEarly() {
  try {
    const pyplex::InterpreterManager manager(1);
  } catch (const pyplex::StartError& error) {
    std::puts(error.what());
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void startManager() {
  static const pyplex::InterpreterManager manager(2);
  manager.acquire().exec("import atexit; atexit.register(print, 'exit handler')");
}
