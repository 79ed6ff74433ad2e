// How a namespace's own libgcc finds unwind tables. Some builds of it ask _dl_find_object, others
// dl_iterate_phdr. Neither takes a process-wide lock here, so namespaces throw in parallel.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "loader/libc/overrides.h"
#include "loader/link/unwinder.h"

namespace pyplex::loader::detail {
namespace {

// The start of glibc's dl_find_object, which headers before 2.35 lack.
struct FoundObject {
  std::uint64_t flags;
  std::uintptr_t start;
  std::uintptr_t end;
  link_map* map;
  void* unwindTable;
};

using FindObject = int (*)(void*, FoundObject*);

FindObject glibcFindObject = nullptr;

[[gnu::constructor]] void findGlibcFindObject() {
  glibcFindObject = reinterpret_cast<FindObject>(dlsym(RTLD_DEFAULT, "_dl_find_object"));
  if (!glibcFindObject) dlerror();
}

int findObject(LinkMap& links, void* address, FoundObject* result) noexcept {
  LoadedObject* object = links.index.findByAddress(address);
  if (!object) return glibcFindObject ? glibcFindObject(address, result) : -1;
  const Image& image = object->image;
  *result = {0, image.extent.start, image.extent.end, &object->publicEntry,
             image.segmentAddress(PT_GNU_EH_FRAME)};
  return 0;
}

int iterateObjects(LinkMap& links, int (*callback)(dl_phdr_info*, std::size_t, void*), void* data) {
  return links.index.iterate(callback, data);
}

struct Walk {
  decltype(&_Unwind_GetIP) addressOf;
  std::span<void*> room;
  std::size_t count = 0;
};

_Unwind_Reason_Code recordFrame(_Unwind_Context* context, void* data) {
  auto& walk = *static_cast<Walk*>(data);
  const std::uintptr_t address = walk.addressOf(context);
  if (address == 0 || walk.count == walk.room.size()) return _URC_END_OF_STACK;
  if (walk.count > 0 || !HostLibrary::loader().extent.contains(address)) {
    walk.room[walk.count++] = reinterpret_cast<void*>(address);
  }
  return _URC_NO_REASON;
}

int captureBacktrace(LinkMap& links, void** frames, int capacity) noexcept {
  const std::optional<Unwinder> unwinder = Unwinder::of(links);
  if (capacity <= 0 || !unwinder) return 0;
  Walk walk = {unwinder->programCounter, {frames, static_cast<std::size_t>(capacity)}};
  unwinder->walk(recordFrame, &walk);
  return static_cast<int>(walk.count);
}

// In glibc's format, which torch parses.
std::string describeFrame(LinkMap& links, void* frame) {
  const auto address = reinterpret_cast<std::uintptr_t>(frame);
  const std::string tail = concat("[", hexadecimal(address), "]");
  Dl_info info;
  if (!links.index.describe(frame, &info, nullptr, 0)) return tail;
  const auto base =
      reinterpret_cast<std::uintptr_t>(info.dli_sname ? info.dli_saddr : info.dli_fbase);
  return concat(info.dli_fname, "(", info.dli_sname ? info.dli_sname : "", "+",
                hexadecimal(address - base), ") ", tail);
}

// One block from malloc holds the pointers and the text.
char** describeFrames(LinkMap& links, void* const* frames, int count) noexcept try {
  std::string text;
  for (int i = 0; i < count; ++i) text += describeFrame(links, frames[i]) + '\0';
  const std::size_t pointers = std::max(count, 0) * sizeof(char*);
  auto* lines = static_cast<char**>(std::malloc(pointers + text.size() + 1));
  if (!lines) return nullptr;
  char* line = reinterpret_cast<char*>(lines) + pointers;
  text.copy(line, text.size());
  for (int i = 0; i < count; ++i, line += std::strlen(line) + 1) lines[i] = line;
  return lines;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void printFrames(LinkMap& links, void* const* frames, int count, int file) noexcept try {
  for (int i = 0; i < count; ++i) dprintf(file, "%s\n", describeFrame(links, frames[i]).c_str());
} catch (const std::bad_alloc&) {
  // The function has no way to report a failure.
}

}  // namespace

void addUnwindingOverrides(OverrideTable& table, LinkMap& links) {
  table.add({"_dl_find_object"}, withContext<findObject>(links));
  table.add({"dl_iterate_phdr"}, withContext<iterateObjects>(links));
  table.add({"backtrace"}, withContext<captureBacktrace>(links));
  table.add({"backtrace_symbols"}, withContext<describeFrames>(links));
  table.add({"backtrace_symbols_fd"}, withContext<printFrames>(links));
}

}  // namespace pyplex::loader::detail
