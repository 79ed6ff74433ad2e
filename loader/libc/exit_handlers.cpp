#include "loader/libc/exit_handlers.h"

#include <algorithm>
#include <cerrno>

#include "loader/libc/overrides.h"
#include "loader/namespace_state.h"

namespace pyplex::loader::detail {
namespace {

template <typename Handler>
bool append(std::mutex& mutex, std::vector<Handler>& handlers, const Handler& handler) try {
  const std::lock_guard lock(mutex);
  handlers.push_back(handler);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

using ExitFunction = void (*)(void*, int);

int cxaAtExit(NamespaceState& space, ExitFunction function, void* argument, void* library) {
  return space.exitHandlers.add(ExitHandlers::AtExit{function, argument, library, false}) ? 0 : -1;
}

int atExit(NamespaceState& space, ExitFunction function) {
  return cxaAtExit(space, function, nullptr, nullptr);
}

int onExit(NamespaceState& space, ExitFunction function, void* argument) {
  return space.exitHandlers.add(ExitHandlers::AtExit{function, argument, nullptr, true}) ? 0 : -1;
}

// quick_exit would run it while the namespace is live, or after its library has gone.
int ignoreQuickExitHandler() { return 0; }

void cxaFinalize(NamespaceState& space, void* library) { space.exitHandlers.run(library); }

using ForkFunction = void (*)();

int registerAtFork(NamespaceState& space, ForkFunction prepare, ForkFunction parent,
                   ForkFunction child, void* library) {
  return space.exitHandlers.add(ExitHandlers::AtFork{prepare, parent, child, library}) ? 0 : ENOMEM;
}

int atFork(NamespaceState& space, ForkFunction prepare, ForkFunction parent, ForkFunction child) {
  return registerAtFork(space, prepare, parent, child, nullptr);
}

}  // namespace

bool ExitHandlers::add(const AtExit& handler) noexcept { return append(mutex_, atExit_, handler); }

bool ExitHandlers::add(const AtFork& handler) noexcept { return append(mutex_, atFork_, handler); }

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
OverrideTable exitOverrides() {
  return {
      withCaller<cxaAtExit>("__cxa_atexit"),
      withCaller<atExit>("atexit"),
      withCaller<onExit>("on_exit"),
      plain("__cxa_at_quick_exit", ignoreQuickExitHandler),
      withCaller<cxaFinalize>("__cxa_finalize"),
      withCaller<registerAtFork>("__register_atfork"),
      withCaller<atFork>("pthread_atfork"),
  };
}

}  // namespace pyplex::loader::detail
