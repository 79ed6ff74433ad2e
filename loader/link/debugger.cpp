#include "loader/link/debugger.h"

#include <gnu/libc-version.h>

#include <cstring>

#include "loader/link/host_library.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

// The symbol _r_debug may name a stale copy in the program, so we look where debuggers do.
DebugRecord* findChain() {
  if (strverscmp(gnu_get_libc_version(), "2.35") < 0) return nullptr;
  auto* entry = static_cast<Elf64_Dyn*>(HostLibrary::program().segmentAddress(PT_DYNAMIC));
  for (; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_DEBUG) return reinterpret_cast<DebugRecord*>(entry->d_un.d_ptr);
  }
  return nullptr;
}

// ld.so overwrites the link to our records when dlmopen makes a namespace, so check each time.
void join(DebugRecord& chain, DebugRecord& record) {
  DebugRecord* last = &chain;
  while (last != &record && last->next) last = last->next;
  if (last == &record) return;
  record = {{2, record.base.r_map, chain.base.r_brk, r_debug::RT_CONSISTENT, chain.base.r_ldbase},
            nullptr};
  __atomic_store_n(&last->next, &record, __ATOMIC_RELEASE);
  chain.base.r_version = 2;
}

}  // namespace

void showToDebuggers(DebugRecord& record, std::span<link_map* const> maps) noexcept {
  for (std::size_t i = 0; i < maps.size(); ++i) {
    maps[i]->l_prev = i > 0 ? maps[i - 1] : nullptr;
    maps[i]->l_next = i + 1 < maps.size() ? maps[i + 1] : nullptr;
  }
  record.base.r_map = maps.empty() ? nullptr : maps.front();
  // A record can never leave the chain, so it stays out while its namespace lists only the program:
  // that namespace may be under construction, and is freed if that fails.
  if (maps.size() < 2 && record.base.r_version == 0) return;
  DebugRecord* chain = findChain();
  if (!chain) return;
  {
    const std::lock_guard lock(processMutex());
    join(*chain, record);
  }
  // A debugger keeps a breakpoint in this empty function.
  reinterpret_cast<void (*)()>(chain->base.r_brk)();
}

}  // namespace pyplex::loader::detail
