// The public API, over the layers in the folders beside this file. From the lowest, those are arch,
// support, elf, heap, tls, link, libc and teardown. Each includes only the ones before it.
// crashes/ lies above this file.
#include "loader/namespace.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/auxv.h>

#include "loader/libc/faults.h"
#include "loader/link/linker.h"
#include "loader/link/symbol_lookup.h"
#include "loader/thread_hook.h"

namespace pyplex::loader::detail {

NamespaceState& NamespaceState::create(NamespaceOptions options) try {
  threadKey();            // created now, where a failure can be reported
  HostLibrary::loader();  // found now, so that no unwinder has to wait for glibc's lock
  static std::atomic<NamespaceState*> newest{nullptr};
  auto* created = new NamespaceState(std::move(options));
  created->previous_ = newest.exchange(created);
  routeFaultsTo(created->process_);
  // Only now, since a namespace cannot be freed once it has run a library's code.
  if (!getauxval(AT_SECURE)) {
    preloadLibraries(created->links_, created->process_.environment.get("LD_PRELOAD"));
  }
  return *created;
} catch (const FileError& error) {
  throw LoadError(concat("cannot create a namespace in this program: ", error.what()));
}

NamespaceState::NamespaceState(NamespaceOptions options)
    : links_(options, tableMutex_, makeHooks(std::move(options.onSharedLibrary))),
      process_(options, links_, tableMutex_),
      teardown_(process_) {
  if (!getauxval(AT_SECURE)) {
    const char* list = process_.environment.get("LD_LIBRARY_PATH");
    links_.libraryPath = links_.program().searchRules.parseList(list, ":;");
  }
  linkLibrary(links_.program(), LIBC_SO, RTLD_NOW | RTLD_GLOBAL);
}

LinkHooks NamespaceState::makeHooks(std::function<void(const Library&)> onSharedLibrary) {
  return {
      .bindGlibc =
          [this](LoadedObject& user, const HostLibrary& library, const Elf64_Sym& symbol) {
            return process_.overrides.bind(user, library, symbol);
          },
      .environment = [this] { return process_.environment.entries; },
      .onSharedLibrary =
          [tell = std::move(onSharedLibrary)](LoadedObject& object) noexcept {
            if (tell) tell(libraryFor(object));
          },
      .onUnload = [this](AddressRange code) { process_.forget(code); },
  };
}

void setNewThreadHook(void (*hook)() noexcept) noexcept { newThreadHook = hook; }

void runWithHostDestructorsPaused(Namespace& space, void (*action)()) {
  ProcessState& process = NamespaceState::processOf(space);
  process.isEnding = true;
  DestructorGate& gate = process.gate;
  gate.pauseHostThreads();
  action();
  gate.resumeHostThreads();
}

void finalizeBeforeRelease(Namespace& space) noexcept {
  NamespaceState::teardownOf(space).finalizeLater();
}

void onMemoryStaying(Namespace& space, std::function<void()> report) noexcept {
  NamespaceState::teardownOf(space).onStaying(std::move(report));
}

std::optional<std::string> whyMemoryStays(Namespace& space) {
  return NamespaceState::teardownOf(space).whyItStays();
}

void restHeap(Namespace& space) noexcept {
  if (const auto& heap = NamespaceState::processOf(space).heap) heap->rest();
}

void wrapFunctions(Namespace& space, std::span<const Wrapper> wrappers) {
  LinkMap& links = NamespaceState::processOf(space).links;
  const std::lock_guard lock(links.loadLock);
  links.wrappers = wrappers;
  for (const auto& preloaded : links.objects) {
    if (preloaded->mapped) preloaded->findWrappers();
  }
}

Visit::Visit(Namespace& space) noexcept
    : outer_(std::exchange(pyplexThread.visiting, &NamespaceState::processOf(space).gate)) {}

Visit::~Visit() { pyplexThread.visiting = outer_; }

}  // namespace pyplex::loader::detail

namespace pyplex::loader {

void* Library::findSymbol(const std::string& name) const {
  return findSymbolIn(*object_, name.c_str());
}

void* Library::requireSymbol(const std::string& name) const {
  void* address = findSymbol(name);
  if (!address) throw LoadError(path() + ": undefined symbol: " + name);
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
  return detail::NamespaceState::libraryFor(*openLibrary(state_->links_.program(), name, mode));
}

std::vector<LibraryInfo> Namespace::libraries() const {
  const std::lock_guard lock(state_->links_.loadLock);
  std::vector<LibraryInfo> result;
  for (const auto& object : state_->links_.objects) {
    if (object.get() == &state_->links_.program()) continue;
    result.push_back({object->path, object->sharedBecause, object->image.bias});
  }
  return result;
}

bool Namespace::deliverSignal(int number) { return state_->process_.signals.deliver(number); }

void Namespace::finalize() { state_->teardown_.finalize(); }

std::size_t Namespace::heapBytes() const noexcept {
  return state_->process_.heap ? state_->process_.heap->bytesInUse() : 0;
}

void Namespace::trim() noexcept {
  if (state_->process_.heap) state_->process_.heap->trim();
}

void Namespace::release(std::function<void()> afterwards) noexcept {
  state_->teardown_.release(std::move(afterwards));
}

}  // namespace pyplex::loader
