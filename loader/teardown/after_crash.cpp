// Ending a namespace that has crashed. None of its code can run again, its own locks may be held
// for good, and its threads never end. Some of those are asleep in a system call, and will write to
// its memory when they wake. So the addresses stay taken, and only their contents go.
#include <sys/mman.h>

#include "loader/teardown/teardown.h"

namespace pyplex::loader::detail {

bool Teardown::owns(std::uintptr_t address) const noexcept {
  const auto* pointer = reinterpret_cast<const void*>(address);
  if (const LoadedObject* library = links_.index.findByAddress(pointer)) {
    return library->mapped != nullptr;
  }
  if (const Segment* segment = Segment::find(pointer)) return segment->heap == process_.heap.get();
  return hasMapped(address);
}

bool Teardown::stopCode() noexcept {
  finalizeDueIn_ = 0;
  process_.gate.closeAtOnce();
  process_.signals.forget({1, UINTPTR_MAX});  // every address but SIG_DFL
  if (process_.heap) process_.heap->leaveOutOfForks();
  bool hasStopped = true;
  links_.index.forEach([&](const LoadedObject& library) {
    if (!library.mapped) return;
    for (const Elf64_Phdr& segment : library.image.segments) {
      if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
      const std::uintptr_t first = library.image.bias + segment.p_vaddr;
      const std::uintptr_t start = alignDown(first, systemPageSize());
      const int protection = PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0);
      hasStopped &= mprotect(reinterpret_cast<void*>(start), first + segment.p_memsz - start,
                             protection) == 0;
    }
  });
  return hasStopped;
}

void Teardown::discardMemory() noexcept {
  if (!process_.heap) pin("it has no private heap");
  links_.index.forEach([this](const LoadedObject& library) {
    if (mayPointInside(library)) pin(library.host->path.c_str());
  });
  if (const char* reason = pinReason_.load()) {
    trace(links_.id, "keeping its memory for good: ", reason);
    return reportStay();
  }
  links_.index.forEach([](const LoadedObject& library) {
    if (library.mapped) wipe(library.image.extent);
  });
  wipeMappings();
  process_.heap->wipe();
  isGone_ = true;
  trace(links_.id, "discarded its memory");
}

}  // namespace pyplex::loader::detail
