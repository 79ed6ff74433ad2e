#include "loader/tls/static_variables.h"

#include <algorithm>
#include <map>

#include "loader/elf/symbol_table.h"

namespace pyplex::loader::detail {

std::vector<TlsVariable> findSeparableVariables(Bytes file, const TlsAccesses& accesses) {
  std::map<std::uint64_t, std::uint64_t> sizes;
  for (const Elf64_Sym& symbol : findFullSymbolTable(file)) {
    const bool isVariable = ELF64_ST_TYPE(symbol.st_info) == STT_TLS && symbol.st_size != 0;
    if (!isVariable || symbol.st_shndx == SHN_UNDEF) continue;
    const bool isStatic = accesses.initialExec.contains(symbol.st_value);
    // With no relocation of its own, a variable is reached from a neighbour's address.
    if (isStatic == accesses.dynamic.contains(symbol.st_value)) return {};
    if (!isStatic) continue;
    if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) return {};
    const auto next = accesses.dynamic.lower_bound(symbol.st_value);
    if (next != accesses.dynamic.end() && *next - symbol.st_value < symbol.st_size) return {};
    sizes[symbol.st_value] = std::max(sizes[symbol.st_value], symbol.st_size);
  }
  if (sizes.size() != accesses.initialExec.size()) return {};

  std::vector<TlsVariable> variables;
  variables.reserve(sizes.size());
  for (const auto& [offset, size] : sizes) variables.push_back({offset, size});
  return variables;
}

}  // namespace pyplex::loader::detail
