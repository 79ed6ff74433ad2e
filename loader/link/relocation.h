// Relocation: filling in the addresses that a library could not know when it was linked.
//
// A library is linked as if it began at address 0, and is mapped at some other address, its load
// bias. Its code is shared between copies and never changes, so it reaches everything outside
// itself through a table of pointers in its data, the GOT. Each relocation names one such word (or
// a pointer in a vtable, say), a symbol, an addend, and the formula that makes the word from them:
//
//   static int x; int* p = &x;   Relative: the bias plus x's link-time address. Most are this kind
//   extern int y; ... y ...      GotEntry: the address of y, wherever symbol_lookup.h finds it
//   puts("hello")                PltEntry: the same for a function, which a stub then jumps to
//
// Each architecture numbers its formulas differently. arch/ maps them to RelocationKind, so the
// loop is written once. ld.so may put off a PltEntry until the first call; we bind every function
// at once, and put off only one that nothing defines yet.
//
// Two kinds must wait for the rest. Initial-exec TLS hands glibc a copy of a TLS template, which
// may hold pointers. An IFUNC's address comes from running its resolver, which picks code for this
// CPU and may itself use the GOT. Last, the part called RELRO becomes read-only.
#pragma once

#include "loader/link/symbol_lookup.h"
#include "loader/tls/static_variables.h"

namespace pyplex::loader::detail {

/// Relocates one new library, in three steps. Each step is done for all the libraries of a load
/// before the next begins, because they may refer to each other in cycles. All throw FileError.
class Relocator {
 public:
  /// With `lazy`, a call to an undefined function is an error only once it is made.
  Relocator(LoadedObject& object, const ObjectList& scope, bool lazy);

  /// Everything that need not wait.
  void relocateData();
  /// Initial-exec TLS.
  void relocateStaticTls();
  /// Runs IFUNC resolvers, and then applies RELRO.
  void finish();

  LoadedObject& object() const { return object_; }

 private:
  struct Deferred {
    const Elf64_Rela* relocation;
    RelocationKind kind;
    Definition definition;
  };

  void applyPacked();
  void apply(std::span<const Elf64_Rela> relocations);
  void applySymbolic(const Elf64_Rela& relocation, RelocationKind kind);
  void applyTls(const Elf64_Rela& relocation, RelocationKind kind, const Definition& definition);
  void storeAddress(const Elf64_Rela& relocation, RelocationKind kind, std::uintptr_t address);
  std::uintptr_t addressOfUndefined(std::size_t symbol, RelocationKind kind);
  Definition resolve(std::size_t symbol);

  /// Where to write, after a check that the library may be written there.
  void* place(std::uint64_t address, std::size_t size);
  void findWritableSegment(std::uint64_t address, std::size_t size);
  template <typename T>
  void store(std::uint64_t address, T value);

  LoadedObject& object_;
  const ObjectList& scope_;
  const std::uintptr_t bias_;
  const bool lazy_;
  AddressRange writable_;
  bool codeWritable_ = false;

  /// By symbol index: a position in `definitions_` plus one, or zero before the first lookup.
  std::vector<std::uint32_t> resolved_;
  std::vector<Definition> definitions_;

  TlsAccesses ownTls_;
  std::vector<Deferred> staticTls_;
  std::vector<Deferred> ifuncSymbols_;
  std::vector<const Elf64_Rela*> indirect_;
};

}  // namespace pyplex::loader::detail
