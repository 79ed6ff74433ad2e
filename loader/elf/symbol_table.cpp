#include "loader/elf/symbol_table.h"

#include <algorithm>
#include <cstring>

#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

// Set in a version index for name@VERSION, as opposed to the default name@@VERSION.
constexpr std::uint16_t kHiddenVersion = 0x8000;
constexpr std::uint16_t kOldestVersion = 2;

std::uint32_t sysvHash(const char* name) {
  std::uint32_t hash = 0;
  for (; *name; ++name) {
    hash = (hash << 4) + static_cast<unsigned char>(*name);
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  return hash;
}

bool isExportedDefinition(const Elf64_Sym& symbol) {
  constexpr unsigned kTypes = 1 << STT_NOTYPE | 1 << STT_OBJECT | 1 << STT_FUNC | 1 << STT_COMMON |
                              1 << STT_TLS | 1 << STT_GNU_IFUNC;
  constexpr unsigned kBindings = 1 << STB_GLOBAL | 1 << STB_WEAK | 1 << STB_GNU_UNIQUE;
  const unsigned type = ELF64_ST_TYPE(symbol.st_info);
  const unsigned visibility = ELF64_ST_VISIBILITY(symbol.st_other);
  return symbol.st_shndx != SHN_UNDEF && (kTypes >> type & 1) &&
         (kBindings >> ELF64_ST_BIND(symbol.st_info) & 1) &&
         (visibility == STV_DEFAULT || visibility == STV_PROTECTED) &&
         (symbol.st_value != 0 || type == STT_TLS || symbol.st_shndx == SHN_ABS);
}

bool equal(const char* a, const char* b) { return a == b || std::strcmp(a, b) == 0; }

/// Empty if the table does not lie within the file.
template <typename T>
std::span<const T> tableInFile(Bytes file, std::uint64_t offset, std::uint64_t count) {
  const bool fits = offset <= file.size() && count <= (file.size() - offset) / sizeof(T);
  if (!fits || offset % alignof(T) != 0) return {};
  return {reinterpret_cast<const T*>(file.data() + offset), count};
}

}  // namespace

std::uint32_t gnuHash(const char* name) {
  std::uint32_t hash = 5381;
  for (; *name; ++name) hash = hash * 33 + static_cast<unsigned char>(*name);
  return hash;
}

std::string SymbolQuery::describe() const {
  return version ? concat(name, ", version ", version) : name;
}

const Elf64_Sym& SymbolTable::at(std::size_t index) const {
  if (index >= symbols.size()) throwDamaged("a symbol index is out of range");
  return symbols[index];
}

const char* SymbolTable::string(std::uint64_t offset) const {
  if (offset >= strings.size()) throwDamaged("a name lies outside its string table");
  return &strings[offset];
}

const char* SymbolTable::versionOf(std::size_t index) const {
  if (index >= versionIndexes.size()) return nullptr;
  const std::size_t version = versionIndexes[index] & ~kHiddenVersion;
  return version < versions.size() ? versions[version].name : nullptr;
}

bool SymbolTable::satisfies(std::string_view wanted) const {
  bool definesAny = false;
  for (const Version& version : versions) {
    if (!version.name || version.file) continue;
    if (version.name == wanted) return true;
    definesAny = true;
  }
  return !definesAny;
}

SymbolTable::Match SymbolTable::match(std::size_t index, const SymbolQuery& query) const {
  if (index >= symbols.size()) return Match::No;
  const Elf64_Sym& symbol = symbols[index];
  if (!isExportedDefinition(symbol) || symbol.st_name >= strings.size() ||
      !equal(&strings[symbol.st_name], query.name)) {
    return Match::No;
  }
  if (index >= versionIndexes.size()) return Match::Yes;

  const bool hidden = versionIndexes[index] & kHiddenVersion;
  const char* version = versionOf(index);
  if (query.version) {
    // An unversioned definition stands in for any version: that is how a preloaded malloc works.
    const bool accepted = version ? equal(version, query.version)
                                  : !hidden && query.purpose != SymbolQuery::Purpose::Dlvsym;
    return accepted ? Match::Yes : Match::No;
  }
  const bool oldest = (versionIndexes[index] & ~kHiddenVersion) == kOldestVersion;
  if (!version || (oldest && query.purpose == SymbolQuery::Purpose::Relocation)) return Match::Yes;
  return hidden ? Match::No : Match::Fallback;
}

const Elf64_Sym* SymbolTable::search(const SymbolQuery& query) const {
  const Elf64_Sym* best = nullptr;
  const auto settles = [&](std::size_t index) {
    const Match result = match(index, query);
    if (result != Match::No) best = &symbols[index];
    return result == Match::Yes;
  };
  if (!gnu.buckets.empty()) {
    const std::uint32_t first =
        gnu.buckets[query.hash % static_cast<std::uint32_t>(gnu.buckets.size())];
    if (first == 0 || first < gnu.firstSymbol) return nullptr;
    for (std::size_t i = first - gnu.firstSymbol; i < gnu.chain.size(); ++i) {
      if ((gnu.chain[i] ^ query.hash) <= 1 && settles(gnu.firstSymbol + i)) break;
      if (gnu.chain[i] & 1) break;
    }
  } else if (!sysv.buckets.empty()) {
    std::size_t index = sysv.buckets[sysvHash(query.name) % sysv.buckets.size()];
    // The count of steps ends a chain that loops.
    for (std::size_t steps = sysv.chain.size(); steps > 0; --steps) {
      if (index == STN_UNDEF || index >= sysv.chain.size() || settles(index)) break;
      index = sysv.chain[index];
    }
  }
  return best;
}

// Saves hashing: most references in a C++ library are to its own long names, whose hashes are in
// its table but for the lowest bit. That bit is clear if the even hash leads to the symbol's chain.
std::optional<std::uint32_t> SymbolTable::storedHash(std::size_t index) const {
  if (gnu.buckets.size() < 2 || index < gnu.firstSymbol || symbols[index].st_shndx == SHN_UNDEF ||
      index - gnu.firstSymbol >= gnu.chain.size()) {
    return std::nullopt;
  }
  std::size_t position = index - gnu.firstSymbol;
  const std::uint32_t even = gnu.chain[position] & ~1U;
  while (position > 0 && !(gnu.chain[position - 1] & 1)) --position;
  const std::uint32_t head = gnu.buckets[even % static_cast<std::uint32_t>(gnu.buckets.size())];
  return head == gnu.firstSymbol + position ? even : even + 1;
}

SymbolQuery SymbolTable::queryFor(std::size_t index) const {
  const char* name = string(at(index).st_name);
  const std::optional<std::uint32_t> hash = storedHash(index);
  return {name, versionOf(index), SymbolQuery::Purpose::Relocation, hash ? *hash : gnuHash(name)};
}

std::size_t SymbolTable::hashedCount() const {
  if (gnu.buckets.empty()) return std::min(sysv.chain.size(), symbols.size());
  const std::uint32_t lastChain = *std::max_element(gnu.buckets.begin(), gnu.buckets.end());
  if (lastChain == 0 || lastChain < gnu.firstSymbol) return 0;
  std::size_t i = lastChain - gnu.firstSymbol;
  while (i < gnu.chain.size() && !(gnu.chain[i] & 1)) ++i;
  return std::min(gnu.firstSymbol + i + 1, symbols.size());
}

const Elf64_Sym* SymbolTable::findByAddress(std::uint64_t address) const {
  const Elf64_Sym* best = nullptr;
  for (const Elf64_Sym& symbol : symbols.first(hashedCount())) {
    const bool covers = address >= symbol.st_value &&
                        address - symbol.st_value < std::max<std::uint64_t>(symbol.st_size, 1);
    if (covers && isExportedDefinition(symbol) && symbol.st_shndx != SHN_ABS &&
        ELF64_ST_TYPE(symbol.st_info) != STT_TLS && symbol.st_name < strings.size() &&
        (!best || symbol.st_value > best->st_value)) {
      best = &symbol;
    }
  }
  return best;
}

std::span<const Elf64_Sym> findFullSymbolTable(Bytes file) {
  for (const Elf64_Ehdr& header : tableInFile<Elf64_Ehdr>(file, 0, 1)) {
    for (const auto& section : tableInFile<Elf64_Shdr>(file, header.e_shoff, header.e_shnum)) {
      if (section.sh_type != SHT_SYMTAB) continue;
      return tableInFile<Elf64_Sym>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Sym));
    }
  }
  return {};
}

}  // namespace pyplex::loader::detail
