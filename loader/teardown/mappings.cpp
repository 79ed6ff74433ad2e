// A record of what each namespace maps for itself: allocators inside Python and torch, buffers of
// BLAS, generated code. To forget a mapping only wastes memory, while to remember one that has gone
// would unmap someone else's. So a range is always forgotten first, and recorded last.
#include <sys/mman.h>
#include <unistd.h>

#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {
namespace {

struct Mapped {
  std::uintptr_t end;
  const Teardown* owner;
};

// By start address, with no overlaps. The process mutex guards it.
using Record = std::map<std::uintptr_t, Mapped>;

AddressRange pagesAt(const void* address, std::size_t size) {
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  return {start, alignUp(start + size, systemPageSize())};
}

// Returns the namespace that had all of the range in one piece, or null.
const Teardown* forget(AddressRange range) noexcept {
  if (range.end <= range.start) return nullptr;
  Record& record = immortal<Record>();
  const std::lock_guard lock(processMutex());
  const Teardown* owner = nullptr;
  auto each = record.upper_bound(range.start);
  if (each != record.begin() && std::prev(each)->second.end > range.start) --each;
  while (each != record.end() && each->first < range.end) {
    const Mapped whole = each->second;
    if (each->first <= range.start && whole.end >= range.end) owner = whole.owner;
    if (each->first < range.start) {
      (each++)->second.end = range.start;
    } else {
      each = record.erase(each);
    }
    try {
      if (whole.end > range.end) record.emplace(range.end, whole);
    } catch (const std::bad_alloc&) {
      break;
    }
  }
  return owner;
}

void remember(AddressRange range, const Teardown* owner) noexcept try {
  forget(range);
  const std::lock_guard lock(processMutex());
  if (owner) immortal<Record>().emplace(range.start, Mapped{range.end, owner});
} catch (const std::bad_alloc&) {
  return;
}

void* map(Teardown& caller, void* address, std::size_t size, int protection, int flags, int file,
          off_t offset) noexcept {
  // A fixed mapping belongs to the owner of the range that it replaces, which may be the host.
  const Teardown* owner = flags & MAP_FIXED ? forget(pagesAt(address, size)) : &caller;
  void* result = mmap(address, size, protection, flags, file, offset);
  if (result != MAP_FAILED) remember(pagesAt(result, size), owner);
  return result;
}

int unmap(void* address, std::size_t size) noexcept {
  forget(pagesAt(address, size));
  return munmap(address, size);
}

void* remap(void* address, std::size_t oldSize, std::size_t size, int flags,
            void* target) noexcept {
  const Teardown* owner = forget(pagesAt(address, oldSize));
  if (!(flags & MREMAP_FIXED)) {
    target = nullptr;
  } else if (!forget(pagesAt(target, size))) {
    owner = nullptr;
  }
  void* result = mremap(address, oldSize, size, flags, target);
  if (result != MAP_FAILED) remember(pagesAt(result, size), owner);
  return result;
}

}  // namespace

void Teardown::unmapLeftovers() noexcept {
  Record& record = immortal<Record>();
  Record leftovers;
  {
    const std::lock_guard lock(processMutex());
    for (auto each = record.begin(); each != record.end();) {
      const auto current = each++;
      if (current->second.owner == this) leftovers.insert(record.extract(current));
    }
  }
  for (const auto& [start, mapped] : leftovers) {
    munmap(reinterpret_cast<void*>(start), mapped.end - start);
  }
}

bool Teardown::hasMapped(std::uintptr_t address) const noexcept {
  if (!process_.heap) return false;
  // The thread that asks may be the one that holds the lock.
  std::unique_lock lock(processMutex(), std::defer_lock);
  for (int tries = 0; !lock.try_lock(); ++tries) {
    if (tries == 100) return false;
    usleep(1000);
  }
  const Record& record = immortal<Record>();
  const auto after = record.upper_bound(address);
  if (after == record.begin()) return false;
  const Mapped& mapped = std::prev(after)->second;
  return mapped.owner == this && address < mapped.end;
}

void Teardown::wipeMappings() const noexcept {
  const std::lock_guard lock(processMutex());
  for (const auto& [start, mapped] : immortal<Record>()) {
    if (mapped.owner == this) wipe({start, mapped.end});
  }
}

void Teardown::addMappingOverrides(OverrideTable& table) {
  immortal<Record>();  // made now, where a failure can be reported
  table.add({"mmap", "mmap64"}, withContext<map>(*this));
  table.add({"munmap"}, plain(unmap));
  table.add({"mremap"}, plain(remap));
}

}  // namespace pyplex::loader::detail
