// Thread-local storage (TLS) for loaded code.
//
// A library's thread_local variables lie in its PT_TLS segment, which is only a template: each
// thread needs a copy of it, called a block. A library with such a segment is a module, and has a
// number. So a variable is a module and an offset, and its address differs from thread to thread.
// The compiler has chosen one of three ways to find that address:
//
// - __tls_get_addr, the default on x86-64. Relocations put the module and the offset in the GOT,
//   and the code calls this function with them.
// - A TLS descriptor, the default on aarch64. A relocation puts a function and its argument in the
//   GOT. The code calls it, and expects every register but the result to survive.
// - Initial-exec. There is no call: the code adds a distance from the GOT to the thread pointer, a
//   register. So the block must lie at that distance in every thread, which is called static TLS.
//
// glibc knows nothing of our libraries, so we provide the first two ourselves. The assembly in
// arch/ indexes this thread's array of blocks (thread_state.h) by the module's number. A null entry
// sends it to pyplexTlsSlowPath, which copies the template. Numbers are never reused, so an entry
// cannot go stale, and the fast path has no generation to check, as glibc's has.
//
// Only glibc can provide the third, since it lays out each new thread. static_block.h gets room
// from it, and static_variables.h keeps that room small.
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
  /// Moves only these variables, which only initial-exec code reaches. Maps their offsets in the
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
  // processMutex() guards the two below.
  std::optional<StaticBlock> staticBlock_;
  bool hasDynamicBlocks_ = false;
};

}  // namespace pyplex::loader::detail
