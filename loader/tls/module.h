// Thread-local storage for loaded code.
//
// Code reaches a variable through a module number and an offset: by calling __tls_get_addr, or a
// TLSDESC resolver. Both are ours, and index a per-thread array of blocks (see the assembly in
// arch/). A null entry sends them to the slow path here, which fills it. Module numbers are never
// reused, so an entry cannot go stale, and the fast path needs no check of a generation.
#pragma once

#include <map>
#include <optional>

#include "loader/tls/static_block.h"

namespace pyplex::loader::detail {

/// A part of a module's block.
struct TlsVariable {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class TlsModule {
 public:
  /// The TLS of a private library. Throws FileError.
  explicit TlsModule(const TlsTemplate& contents);
  /// An alias for a module that glibc owns.
  explicit TlsModule(std::size_t glibcModule);
  TlsModule(const TlsModule&) = delete;
  ~TlsModule();

  std::size_t number() const { return number_; }

  /// An address in the calling thread's block.
  void* address(std::uintptr_t offset) const;
  /// The calling thread's block, or null if it has not used it.
  void* existingBlock() const;

  /// For initial-exec code: moves a private module to the same distance from the thread pointer in
  /// all threads, and returns that. Its template must be relocated. Throws FileError.
  std::intptr_t makeStatic();
  /// The same for some variables alone, which nothing else reaches. Maps their offsets in the
  /// module to their distances from the thread pointer.
  std::map<std::uint64_t, std::intptr_t> makeStatic(std::span<const TlsVariable> variables);

  /// See StaticBlock::closeLater.
  void closeLater() noexcept;

  /// Gives the calling thread its block.
  static void* createBlock(std::size_t number);

 private:
  void assignNumber();

  std::size_t number_ = 0;
  TlsTemplate contents_;
  std::size_t glibcModule_ = 0;
  std::optional<StaticBlock> staticVariables_;
  // These two are guarded by the process mutex.
  std::optional<StaticBlock> staticBlock_;
  bool hasDynamicBlocks_ = false;
};

}  // namespace pyplex::loader::detail
