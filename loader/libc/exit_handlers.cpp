#include "loader/libc/exit_handlers.h"

#include <algorithm>

#include "loader/libc/overrides.h"

namespace pyplex::loader::detail {
namespace {

using ExitFunction = void (*)(void*, int);

int cxaAtExit(ExitHandlers& handlers, ExitFunction function, void* argument, void* library) {
  return handlers.add(ExitHandlers::AtExit{function, argument, library, false}) ? 0 : -1;
}

int atExit(ExitHandlers& handlers, ExitFunction function) {
  return cxaAtExit(handlers, function, nullptr, nullptr);
}

int onExit(ExitHandlers& handlers, ExitFunction function, void* argument) {
  return handlers.add(ExitHandlers::AtExit{function, argument, nullptr, true}) ? 0 : -1;
}

// glibc's quick_exit would run the handler while the namespace is live, or after it is unmapped.
int ignoreQuickExitHandler() { return 0; }

void cxaFinalize(ExitHandlers& handlers, void* library) { handlers.run(library); }

using ForkFunction = void (*)();

int registerAtFork(ExitHandlers& handlers, ForkFunction prepare, ForkFunction parent,
                   ForkFunction child, void* library) {
  return handlers.add(ExitHandlers::AtFork{prepare, parent, child, library}) ? 0 : ENOMEM;
}

int atFork(ExitHandlers& handlers, ForkFunction prepare, ForkFunction parent, ForkFunction child) {
  return registerAtFork(handlers, prepare, parent, child, nullptr);
}

}  // namespace

void ExitHandlers::run(void* library) noexcept {
  const auto belongs = [&](const auto& handler) { return !library || handler.library == library; };
  std::unique_lock lock(mutex_);
  // A handler may add others, so each turn starts from the end again.
  while (true) {
    const auto last = std::find_if(atExit_.rbegin(), atExit_.rend(), belongs);
    if (last == atExit_.rend()) break;
    const AtExit handler = *last;
    atExit_.erase(std::next(last).base());
    lock.unlock();
    if (handler.statusFirst) {
      const auto untyped = reinterpret_cast<void (*)()>(handler.function);
      reinterpret_cast<void (*)(int, void*)>(untyped)(0, handler.argument);
    } else {
      handler.function(handler.argument, 0);
    }
    lock.lock();
  }
  std::erase_if(atFork_, belongs);
}

void ExitHandlers::forget(AddressRange library) noexcept {
  const auto inside = [&](auto... pointers) { return (library.contains(pointers) || ...); };
  const std::lock_guard lock(mutex_);
  std::erase_if(atExit_, [&](const AtExit& each) { return inside(each.function, each.library); });
  std::erase_if(atFork_,
                [&](const AtFork& each) { return inside(each.prepare, each.parent, each.child); });
}

void ExitHandlers::clear() noexcept {
  const std::lock_guard lock(mutex_);
  atExit_ = std::vector<AtExit>();
  atFork_ = std::vector<AtFork>();
}

std::vector<ExitHandlers::AtFork> ExitHandlers::forkHandlers() const {
  const std::lock_guard lock(mutex_);
  return atFork_;
}

// Today's atexit and pthread_atfork are linked into each library, and call the functions with
// underscores. Old binaries import them under their own names.
void addExitOverrides(OverrideTable& table, ExitHandlers& handlers) {
  table.add({"__cxa_atexit"}, withContext<cxaAtExit>(handlers));
  table.add({"atexit"}, withContext<atExit>(handlers));
  table.add({"on_exit"}, withContext<onExit>(handlers));
  table.add({"__cxa_at_quick_exit"}, plain(ignoreQuickExitHandler));
  table.add({"__cxa_finalize"}, withContext<cxaFinalize>(handlers));
  table.add({"__register_atfork"}, withContext<registerAtFork>(handlers));
  table.add({"pthread_atfork"}, withContext<atFork>(handlers));
}

}  // namespace pyplex::loader::detail
