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

  /// Everything that is plain arithmetic.
  void relocateData();
  /// Initial-exec TLS. glibc takes a copy of the variables, so they had to be relocated first.
  void relocateStaticTls();
  /// Runs IFUNC resolvers, which may use anything above, and then applies RELRO.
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
