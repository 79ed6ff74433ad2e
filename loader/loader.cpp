// The public API, over NamespaceState.
#include "loader/include/pyplex/loader.h"

#include <dlfcn.h>

#include "loader/namespace_state.h"
#include "loader/thread_hook.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader {

using detail::concat;

void* Library::findSymbol(const std::string& name) const {
  const std::lock_guard lock(object_->space.loadLock);
  const detail::SymbolQuery query(name.c_str(), nullptr, detail::SymbolQuery::Purpose::Dlsym);
  const detail::Definition definition = lookUp(query, object_->searchList());
  return definition ? reinterpret_cast<void*>(addressFor(*object_, definition)) : nullptr;
}

void* Library::requireSymbol(const std::string& name) const {
  void* address = findSymbol(name);
  if (!address) throw LoadError(concat(path(), ": undefined symbol: ", name));
  return address;
}

const std::string& Library::path() const { return object_->path; }

Namespace::Namespace(NamespaceOptions options)
    : state_(&detail::NamespaceState::create(std::move(options))) {}

Namespace::~Namespace() = default;

Library Namespace::load(const std::string& name, Scope scope, Binding binding) {
  if (name.empty() || name.find('\0') != name.npos) {
    throw LoadError("cannot load a library whose name is empty or holds a zero byte");
  }
  const int mode = (scope == Scope::Global ? RTLD_GLOBAL : RTLD_LOCAL) |
                   (binding == Binding::Lazy ? RTLD_LAZY : RTLD_NOW) | RTLD_NODELETE;
  return detail::NamespaceState::libraryFor(*state_->open(name, mode, state_->program()));
}

std::vector<LibraryInfo> Namespace::libraries() const {
  const std::lock_guard lock(state_->loadLock);
  std::vector<LibraryInfo> result;
  for (const auto& object : state_->objects) {
    if (object.get() == &state_->program()) continue;
    result.push_back({object->path, object->sharedBecause, object->image.bias});
  }
  return result;
}

bool Namespace::deliverSignal(int number) { return state_->signals.deliver(number); }

void Namespace::finalize() { state_->finalize(); }

void Namespace::trim() noexcept {
  if (state_->heap) state_->heap->trim();
}

void Namespace::release(std::function<void()> afterwards) noexcept {
  state_->release(std::move(afterwards));
}

void detail::setNewThreadHook(void (*hook)() noexcept) noexcept { newThreadHook = hook; }

void detail::runWithoutVisitors(Namespace& space, void (*action)()) {
  ExitGate& gate = NamespaceState::of(space).visitorGate;
  gate.close();
  action();
  gate.reopen();
}

}  // namespace pyplex::loader
