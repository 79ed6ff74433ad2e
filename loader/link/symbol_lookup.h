// Which library's definition a name means. Callers hold the namespace's load lock.
#pragma once

#include <unordered_map>

#include "loader/link/loaded_object.h"

namespace pyplex::loader::detail {

struct Definition {
  explicit operator bool() const { return symbol != nullptr; }
  unsigned type() const { return ELF64_ST_TYPE(symbol->st_info); }

  LoadedObject* object = nullptr;
  const Elf64_Sym* symbol = nullptr;
};

/// The first definition of each STB_GNU_UNIQUE symbol, which serves the whole namespace whatever
/// the scopes say. The names point into the libraries that define them.
using UniqueSymbols = std::unordered_map<std::string_view, Definition>;

/// Where a library's references are looked up: the global scope and its local one, without repeats.
ObjectList lookupScope(LoadedObject& object);

Definition lookUp(const SymbolQuery& query, std::span<LoadedObject* const> scope);

/// What entry `index` in the symbol table of `user` refers to. Keeps that library loaded.
Definition lookUpReference(LoadedObject& user, std::size_t index, const ObjectList& scope);

/// The address that `user` gets for a definition: an override in place of some of glibc's, the
/// choice of an IFUNC's resolver, or the calling thread's instance of a thread-local variable.
std::uintptr_t addressFor(LoadedObject& user, const Definition& definition);

/// Throws FileError if a dependency lacks a symbol version that the object needs.
void checkVersions(const LoadedObject& object);

}  // namespace pyplex::loader::detail
