#include "loader/link/host_library.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "loader/support/errors.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

constexpr const char* kGlibc[] = {
    "libc.so.6",     "libm.so.6",        "ld-linux*.so.*",       "libpthread.so.0",
    "libdl.so.2",    "librt.so.1",       "libutil.so.1",         "libresolv.so.2",
    "libmvec.so.1",  "libanl.so.1",      "libBrokenLocale.so.1", "libnsl.so.1",
    "libnss_*.so.2", "libthread_db.so.1"};
// Wheels add a hash to the names of their copies.
constexpr const char* kOpenMp[] = {"libgomp.so*", "libgomp-*",    "libomp.so*",
                                   "libomp-*",    "libiomp5.so*", "libiomp5-*"};
// Fortran's runtime needs it. It has no state, and hooks into printf for the whole process.
constexpr const char* kQuadMath[] = {"libquadmath.so*", "libquadmath-*"};
constexpr const char* kGpuDrivers[] = {
    "libcuda.so*", "libnvidia-*",   "libnvcuvid.so*",       "libnvrm_*",
    "libnvos.so*", "libdxcore.so*", "libhsa-runtime64.so*", "libze_loader.so*"};
constexpr const char* kSanitizers[] = {"lib[altm]san.so*", "libubsan.so*", "libhwasan.so*",
                                       "libclang_rt.*"};

bool matchesAny(const char* soname, std::span<const char* const> patterns) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const char* pattern) { return fnmatch(pattern, soname, 0) == 0; });
}

// The callback may not throw, since glibc holds a lock around it.
std::vector<dl_phdr_info> listHostObjects() {
  struct Listing {
    std::vector<dl_phdr_info> objects;
    std::size_t count = 0;
  } listing;
  const auto add = [](dl_phdr_info* info, std::size_t, void* data) {
    auto& [objects, count] = *static_cast<Listing*>(data);
    if (count < objects.size()) objects[count] = *info;
    ++count;
    return 0;
  };
  do {
    listing.objects.resize(std::exchange(listing.count, 0) + 64);
    dl_iterate_phdr(add, &listing);
  } while (listing.count > listing.objects.size());
  listing.objects.resize(listing.count);
  return std::move(listing.objects);
}

std::unique_ptr<HostLibrary> describe(const dl_phdr_info& info) {
  auto library = std::make_unique<HostLibrary>();
  library->path = info.dlpi_name;
  library->bias = info.dlpi_addr;
  library->segments.assign(info.dlpi_phdr, info.dlpi_phdr + info.dlpi_phnum);
  for (const Elf64_Phdr& segment : library->segments) {
    if (segment.p_type != PT_LOAD) continue;
    const std::uintptr_t start = info.dlpi_addr + segment.p_vaddr;
    if (library->extent.end == 0) library->extent.start = alignDown(start, systemPageSize());
    library->extent.end = start + segment.p_memsz;
  }
  library->shownSegments = library->segments;
  std::erase_if(library->shownSegments, [](const auto& each) { return each.p_type == PT_DYNAMIC; });
  library->dynamic = parseDynamicTable(library->view(), library->bias);
  library->isGlibc = library->dynamic.soname && belongsToGlibc(library->dynamic.soname);
  if (info.dlpi_tls_modid != 0) library->tls = std::make_unique<TlsModule>(info.dlpi_tls_modid);
  return library;
}

// The program, its preloads and whatever else comes before libc in the host's search order. They
// were loaded at start-up, so glibc never unloads them.
struct Interposers {
  Interposers() {
    const std::uintptr_t vdso = getauxval(AT_SYSINFO_EHDR);
    for (const dl_phdr_info& info : listHostObjects()) {
      if (vdso != 0 && alignDown(reinterpret_cast<std::uintptr_t>(info.dlpi_phdr), 4096) == vdso) {
        continue;
      }
      std::unique_ptr<HostLibrary> library = describe(info);
      const char* soname = library->dynamic.soname;
      if (soname && std::strcmp(soname, LIBC_SO) == 0) break;
      libraries.push_back(std::move(library));
    }
  }

  // The address of the first definition among them.
  std::optional<std::uintptr_t> find(const SymbolQuery& query) const {
    for (const auto& each : libraries) {
      if (const Elf64_Sym* symbol = each->dynamic.symbols.find(query))
        return each->addressOf(*symbol);
    }
    return std::nullopt;
  }

  std::vector<std::unique_ptr<HostLibrary>> libraries;
};

}  // namespace

bool belongsToGlibc(const char* soname) { return matchesAny(soname, kGlibc); }

std::string sharingReason(const char* soname, const std::vector<std::string>& usersPatterns) {
  if (belongsToGlibc(soname)) return "part of glibc";
  if (matchesAny(soname, kOpenMp)) return "an OpenMP runtime";
  if (matchesAny(soname, kQuadMath)) return "it extends printf";
  if (matchesAny(soname, kGpuDrivers)) return "a GPU driver";
  if (matchesAny(soname, kSanitizers)) return "a sanitizer's runtime";
  for (const std::string& pattern : usersPatterns) {
    if (fnmatch(pattern.c_str(), soname, 0) == 0) return "matches the pattern " + pattern;
  }
  return {};
}

const HostLibrary* HostLibrary::findLoaded(const char* name) {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
  if (handle) return &adopt(handle);
  dlerror();  // the host must not find an error of ours there
  return nullptr;
}

const HostLibrary& HostLibrary::open(const char* name) {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
  if (!handle) throwFileError(dlerror());
  return adopt(handle);
}

const HostLibrary& HostLibrary::program() { return *immortal<Interposers>().libraries.front(); }

const HostLibrary& HostLibrary::loader() {
  // No guarded static: a thread inside dlopen could wait for the guard, and we for dlopen's lock.
  static std::atomic<const HostLibrary*> known{nullptr};
  const HostLibrary* library = known.load(std::memory_order_acquire);
  if (!library) {
    Dl_info info;
    if (dladdr(reinterpret_cast<void*>(&matchesAny), &info)) library = findLoaded(info.dli_fname);
    if (!library) library = &program();
    known.store(library, std::memory_order_release);
  }
  return *library;
}

const HostLibrary& HostLibrary::adopt(void* handle) {
  auto& known = immortal<std::map<void*, std::unique_ptr<HostLibrary>>>();
  {
    const std::lock_guard lock(processMutex());
    if (const auto found = known.find(handle); found != known.end()) return *found->second;
  }
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) throwFileError(dlerror());
  for (const dl_phdr_info& info : listHostObjects()) {
    if (info.dlpi_name != map->l_name || info.dlpi_addr != map->l_addr) continue;
    std::unique_ptr<HostLibrary> library = describe(info);
    const std::lock_guard lock(processMutex());
    return *known.try_emplace(handle, std::move(library)).first->second;
  }
  throwFileError("glibc has loaded it, but does not list it");
}

std::uintptr_t HostLibrary::bind(const Elf64_Sym& symbol) const {
  if (isGlibc) {
    const SymbolQuery query = dynamic.symbols.queryFor(&symbol - dynamic.symbols.symbols.data());
    if (const auto interposed = immortal<Interposers>().find(query)) return *interposed;
  }
  return addressOf(symbol);
}

// glibc keeps pointers only for the calls in teardown/retention.cpp.
bool HostLibrary::mayKeepPointers() const {
  const char* soname = dynamic.soname ? dynamic.soname : "";
  return !isGlibc && !matchesAny(soname, kOpenMp) && !matchesAny(soname, kQuadMath) &&
         !matchesAny(soname, kSanitizers);
}

std::uintptr_t findSanitizerSymbol(const char* name) {
  constexpr const char* kNames[] = {"__[altm]san_*", "__ubsan_*", "__hwasan_*", "__sanitizer_*",
                                    "__sancov_*"};
  if (!matchesAny(name, kNames)) return 0;
  return immortal<Interposers>().find({name, nullptr, SymbolQuery::Purpose::Dlsym}).value_or(0);
}

}  // namespace pyplex::loader::detail
