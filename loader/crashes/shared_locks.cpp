#include "loader/crashes/shared_locks.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <link.h>
#include <malloc.h>

#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

void passThroughStreams() noexcept {
  for (FILE* stream : {stdout, stderr}) {
    flockfile(stream);
    funlockfile(stream);
  }
  // Opening one locks the list of them all.
  if (FILE* stream = std::fopen("/dev/null", "re")) std::fclose(stream);
}

std::vector<std::string> findOpenMpRuntimes() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* library, std::size_t, void* found) {
    if (fnmatch("*/lib*omp*.so*", library->dlpi_name, 0) == 0) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

// An `omp critical` with no name takes one lock for the whole process. So does an `omp atomic` that
// the CPU cannot do.
void passThroughOpenMp(const char* runtime) noexcept {
  void* handle = dlopen(runtime, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return;
  for (const auto& [lock, unlock] : {std::pair("GOMP_critical_start", "GOMP_critical_end"),
                                     std::pair("GOMP_atomic_start", "GOMP_atomic_end")}) {
    for (const char* name : {lock, unlock}) {
      if (void* function = dlsym(handle, name)) reinterpret_cast<void (*)()>(function)();
    }
  }
  dlclose(handle);
}

}  // namespace

void passThroughSharedLocks() noexcept {
  malloc_trim(0);  // locks each of glibc's arenas in turn
  passThroughStreams();
  // Listing the libraries takes one of ld.so's locks, and opening one takes the other.
  for (const std::string& runtime : findOpenMpRuntimes()) passThroughOpenMp(runtime.c_str());
  if (void* program = dlopen(nullptr, RTLD_LAZY)) dlclose(program);
  const std::lock_guard lock(processMutex());
}

}  // namespace pyplex::loader::detail
