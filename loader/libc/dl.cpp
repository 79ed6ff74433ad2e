// The dl* family, within the caller's namespace.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "loader/libc/overrides.h"
#include "loader/link/linker.h"
#include "loader/link/symbol_lookup.h"
#include "loader/tls/thread_state.h"

namespace pyplex::loader::detail {
namespace {

void setError(const char* message) noexcept try {
  ThreadState& thread = currentThread();
  thread.dlError = message;
  thread.dlErrorPending = true;
} catch (const std::bad_alloc&) {
  // The call's result still says that it failed.
}

// Success clears an earlier error, as in glibc. MKL ends the process if it finds a stale one.
template <typename Result, typename Operation>
Result reportingErrors(Result onFailure, Operation operation) noexcept {
  try {
    const Result result = operation();
    if (pyplexThread.state) pyplexThread.state->dlErrorPending = false;
    return result;
  } catch (const std::exception& error) {
    setError(error.what());
    return onFailure;
  }
}

char* takeError() noexcept {
  ThreadState* thread = pyplexThread.state;
  return thread && std::exchange(thread->dlErrorPending, false) ? thread->dlError.data() : nullptr;
}

void* openHandle(LoadedObject& caller, const char* name, int mode) noexcept {
  return reportingErrors<void*>(nullptr, [&] {
    if (!(mode & RTLD_BINDING_MASK)) throw LoadError("invalid mode for dlopen()");
    LoadedObject* object = openLibrary(caller, name ? name : "", mode);
    return object ? object->handle() : nullptr;
  });
}

void* openInLinkMap(LoadedObject& caller, Lmid_t list, const char* name, int mode) noexcept {
  if (list == LM_ID_BASE) return openHandle(caller, name, mode);
  setError("dlmopen cannot make a new namespace inside one of pyplex's");
  return nullptr;
}

int closeHandle(LinkMap& links, void* handle) noexcept {
  return reportingErrors(-1, [&] {
    closeLibrary(links, handle);
    return 0;
  });
}

ObjectList scopeOf(LoadedObject& caller, void* handle) {
  LinkMap& links = caller.links;
  if (handle == RTLD_DEFAULT) return lookupScope(caller);
  if (handle == RTLD_NEXT) {
    const ObjectList& list = caller.scopeRoot->searchList();
    const auto self = std::find(list.begin(), list.end(), &caller);
    ObjectList rest(self == list.end() ? self : self + 1, list.end());
    // libc is last for everyone, even if the linker has dropped it as not needed.
    rest.push_back(links.globalScope.front());
    return rest;
  }
  LoadedObject& object = links.objectFor(handle);
  return &object == &links.program() ? links.globalScope : object.searchList();
}

void* findSymbol(LoadedObject& caller, void* handle, const SymbolQuery& query) noexcept {
  return reportingErrors<void*>(nullptr, [&] {
    const std::lock_guard lock(caller.links.loadLock);
    const bool byCaller = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
    const Definition definition = lookUp(query, scopeOf(caller, handle));
    if (!definition) {
      const std::string& path = byCaller ? caller.path : caller.links.objectFor(handle).path;
      throw LoadError(concat(path.empty() ? program_invocation_name : path.c_str(),
                             ": undefined symbol: ", query.describe()));
    }
    if (handle == RTLD_DEFAULT) caller.use(*definition.object);
    return reinterpret_cast<void*>(addressFor(caller, definition));
  });
}

void* findDefault(LoadedObject& caller, void* handle, const char* name) noexcept {
  return findSymbol(caller, handle, {name, nullptr, SymbolQuery::Purpose::Dlsym});
}

void* findVersioned(LoadedObject& caller, void* handle, const char* name,
                    const char* version) noexcept {
  return findSymbol(caller, handle, {name, version, SymbolQuery::Purpose::Dlvsym});
}

int describeAddress(LinkMap& links, const void* address, Dl_info* info, void** extra,
                    int request) noexcept {
  return links.index.describe(address, info, extra, request);
}

int describeAddressBriefly(LinkMap& links, const void* address, Dl_info* info) noexcept {
  return links.index.describe(address, info, nullptr, 0);
}

// The caller first asks for the size, then allocates that much and asks for the contents.
void describeSearchPath(const LoadedObject& object, Dl_serinfo& info, bool sizeOnly) {
  const Folders folders = searchedFolders(object.searchRules, object.links.libraryPath);
  const std::size_t stringsStart =
      offsetof(Dl_serinfo, dls_serpath) + folders.size() * sizeof(Dl_serpath);
  std::size_t size = stringsStart;
  for (const std::string& folder : folders) size += folder.size() + 1;
  if (!sizeOnly && info.dls_size < size) throw LoadError("the buffer for dlinfo is too small");
  info.dls_size = std::max(size, sizeof info);
  info.dls_cnt = static_cast<unsigned>(folders.size());
  if (sizeOnly) return;
  char* const start = reinterpret_cast<char*>(&info);
  auto* entry = reinterpret_cast<Dl_serpath*>(start + offsetof(Dl_serinfo, dls_serpath));
  char* text = start + stringsStart;
  for (const std::string& folder : folders) {
    *entry++ = {text, 0};
    text = stpcpy(text, folder.c_str()) + 1;
  }
}

int answerRequest(LoadedObject& object, int request, void* result) {
  constexpr int kProgramHeaders = 11;  // RTLD_DI_PHDR, from glibc 2.36
  const TlsModule* tls = object.image.tls.get();
  switch (request) {
    case RTLD_DI_LMID:
      *static_cast<Lmid_t*>(result) = LM_ID_BASE;
      return 0;
    case RTLD_DI_LINKMAP:
      *static_cast<link_map**>(result) = &object.publicEntry;
      return 0;
    case RTLD_DI_ORIGIN: {
      const std::string& path = object.path;
      const std::string origin = object.host && !path.empty() ? path.substr(0, path.rfind('/'))
                                                              : object.searchRules.origin;
      std::strcpy(static_cast<char*>(result), origin.c_str());
      return 0;
    }
    case RTLD_DI_SERINFO:
    case RTLD_DI_SERINFOSIZE:
      describeSearchPath(object, *static_cast<Dl_serinfo*>(result), request == RTLD_DI_SERINFOSIZE);
      return 0;
    case RTLD_DI_TLS_MODID:
      *static_cast<std::size_t*>(result) = tls ? tls->number() : 0;
      return 0;
    case RTLD_DI_TLS_DATA:
      *static_cast<void**>(result) = tls ? tls->existingBlock() : nullptr;
      return 0;
    case kProgramHeaders:
      *static_cast<const Elf64_Phdr**>(result) = object.image.segments.data();
      return static_cast<int>(object.image.segments.size());
    default:
      throw LoadError("unsupported dlinfo request");
  }
}

int describeHandle(LinkMap& links, void* handle, int request, void* result) noexcept {
  return reportingErrors(-1, [&] {
    const std::lock_guard lock(links.loadLock);
    return answerRequest(links.objectFor(handle), request, result);
  });
}

}  // namespace

void addDlOverrides(OverrideTable& table, LinkMap& links) {
  table.add({"dlopen"}, withCaller<openHandle>());
  table.add({"dlmopen"}, withCaller<openInLinkMap>());
  table.add({"dlsym"}, withCaller<findDefault>());
  table.add({"dlvsym"}, withCaller<findVersioned>());
  table.add({"dlclose"}, withContext<closeHandle>(links));
  table.add({"dladdr"}, withContext<describeAddressBriefly>(links));
  table.add({"dladdr1"}, withContext<describeAddress>(links));
  table.add({"dlinfo"}, withContext<describeHandle>(links));
  table.add({"dlerror"}, plain(takeError));
}

}  // namespace pyplex::loader::detail
