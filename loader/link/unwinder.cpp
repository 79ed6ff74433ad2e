#include "loader/link/unwinder.h"

#include <gnu/lib-names.h>

#include "loader/link/linker.h"

namespace pyplex::loader::detail {

std::optional<Unwinder> Unwinder::of(LinkMap& links) noexcept try {
  if (!links.unwinder.load() && links.loadLock.lockWithin(1000)) {
    const std::lock_guard lock(links.loadLock, std::adopt_lock);
    openLibrary(links.program(), LIBGCC_S_SO, RTLD_NOW);
  }
  const LoadedObject* libgcc = links.unwinder.load();
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    const Elf64_Sym* symbol = libgcc->symbols().find({name, nullptr, SymbolQuery::Purpose::Dlsym});
    if (symbol) function = reinterpret_cast<Function>(libgcc->image.addressOf(*symbol));
    return symbol != nullptr;
  };
  Unwinder result{};
  const bool isWhole = libgcc && find(result.walk, "_Unwind_Backtrace") &&
                       find(result.unwind, "_Unwind_ForcedUnwind") &&
                       find(result.programCounter, "_Unwind_GetIP") &&
                       find(result.stackPointer, "_Unwind_GetCFA") &&
                       find(result.cleanupTable, "_Unwind_GetLanguageSpecificData");
  return isWhole ? std::optional(result) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace pyplex::loader::detail
