// Which library's definition a name means. Callers hold the namespace's load lock.
#pragma once

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

/// Where a library's references are looked up: the global scope and its local one, without repeats.
ObjectList lookupScope(LoadedObject& object);

Definition lookUp(const SymbolQuery& query, std::span<LoadedObject* const> scope);

/// What entry `index` in the symbol table of `user` refers to. Keeps that library loaded.
Definition lookUpReference(LoadedObject& user, std::size_t index, const ObjectList& scope);

/// The address that `user` gets for a definition: an override in place of some of glibc's, the
/// choice of an IFUNC's resolver, or the calling thread's instance of a thread-local variable.
std::uintptr_t addressFor(LoadedObject& user, const Definition& definition);

/// Looks in a library and its dependencies, and gives null for no match. Takes the load lock.
void* findSymbolIn(LoadedObject& library, const char* name);

/// Throws FileError if a dependency lacks a symbol version that the object needs.
void checkVersions(const LoadedObject& object);

}  // namespace pyplex::loader::detail
