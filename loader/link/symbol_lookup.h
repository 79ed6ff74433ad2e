// Symbol lookup: which library's definition a name means.
//
// An undefined symbol is only a name, and does not say which library has it. The loader walks a
// list of libraries, called a scope, and the first that defines the name wins, even over the user's
// own definition. That is how one library interposes on another. Two scopes are searched in turn:
//
// 1. The global scope: libc, the preloads, then whatever was opened with RTLD_GLOBAL. An extension
//    module finds PyLong_FromLong here, without naming libpython.
// 2. The local scope: the library that dlopen was asked for and all that it needs, breadth first.
//    A library that several dlopens have needed has the local scope of each, in their order.
//
// Each namespace has its own scopes, and that is all the isolation there is: two copies of numpy
// ask for the same name, and each finds its own libpython. Some rules bend the order. RTLD_DEEPBIND
// swaps the scopes, and -Bsymbolic puts the user first. A hidden or protected symbol needs no
// search. An STB_GNU_UNIQUE one, such as a static in an inline function, means the first definition
// that the namespace has used, whatever the scope. A name may also ask for a version, as
// memcpy@GLIBC_2.14 does; elf/symbol_table.h matches that, and the name, within one library.
//
// Callers hold the namespace's load lock.
#pragma once

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

/// Where a library's references are looked up: the global scope and its local ones.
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
