// Everything that differs between architectures. A port defines kArch in <arch>.cpp and the entry
// points below in <arch>.S.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace pyplex::loader::detail {

/// Neutral names for dynamic relocations. S is the symbol, A the addend, B the load bias and P the
/// place that is written.
enum class RelocationKind {
  Unsupported,
  None,
  Relative,       // B + A
  Indirect,       // the result of calling B + A
  Absolute,       // S + A
  GotEntry,       // S, plus A where the architecture says so
  PltEntry,       // like GotEntry, and may be bound lazily
  Absolute32,     // S + A, in 32 bits
  PcRelative32,   // S + A - P, in 32 bits
  Size,           // the size of S, + A
  Size32,         // the same in 32 bits
  TlsModule,      // the module that holds S
  TlsOffset,      // S + A within that module's block
  TlsStatic,      // S + A from the thread pointer
  TlsDescriptor,  // a resolver and its argument
};

struct RelocationType {
  std::uint32_t number;
  RelocationKind kind;
  const char* name;
};

/// The bytes that one thunk's code may take.
constexpr std::size_t kThunkSize = 32;

struct ArchTraits {
  std::uint16_t machine;
  /// The folder under /usr/lib on multiarch systems.
  const char* triplet;
  /// The flags of this architecture's entries in the ld.so cache.
  std::uint32_t cacheFlags;
  std::span<const RelocationType> relocations;
  bool gotEntriesTakeAddend;
  /// How many integer arguments travel in registers.
  std::size_t argumentRegisters;
  /// The GNU property whose bits ask for extra protection of code, or 0.
  std::uint32_t featureProperty;

  /// The mprotect flags that code with those bits gets on this CPU.
  int (*codeProtection)(std::uint32_t features);
  std::uintptr_t (*callIfuncResolver)(std::uintptr_t resolver);
  std::uintptr_t (*threadPointer)();
  /// Writes code that points a scratch register at the Thunk::Record which lies `recordDistance`
  /// bytes after the code, and jumps to the address in that record's first word. After that comes
  /// a second entry, which makes the record's third word the fourth argument, and jumps to its
  /// second.
  void (*writeThunk)(std::byte* code, std::size_t recordDistance);
  std::size_t directThunkOffset;
  /// Where a thread was when a signal interrupted it.
  std::uintptr_t (*programCounter)(const ucontext_t& context);
  std::uintptr_t (*stackPointer)(const ucontext_t& context);
  /// Only for a thread that was about to run a function's first instruction.
  std::uintptr_t (*returnAddress)(const ucontext_t& context);
  /// Whether a library's code or constants hold a trampoline: the few instructions that GCC copies
  /// to the stack, and runs there, when a nested function's address is taken.
  bool (*holdsTrampoline)(std::string_view bytes);
  /// The names of the folders under glibc-hwcaps/ that suit this CPU, the best first.
  std::span<const char* const> (*tunedFolders)();
};

extern const ArchTraits kArch;

/// The argument of __tls_get_addr.
struct TlsIndex {
  std::uintptr_t module;
  std::uintptr_t offset;
};

#pragma GCC visibility push(hidden)
extern "C" {

// Defined in assembly. Only the first and the last follow the C calling convention.

void* pyplexTlsGetAddr(const TlsIndex* index);
/// The TLSDESC resolver. Its argument has the module in the low half and a signed offset above.
void pyplexTlsDescriptor();
/// The TLSDESC resolver for an undefined weak symbol. Its argument is the addend.
void pyplexTlsDescriptorUndefined();
/// Reached from a thunk. Calls its handler with the context and the caller's arguments.
void pyplexCallEntry();
/// Reached from a thunk. Asks its handler for an address, and goes there with all arguments intact.
void pyplexLazyEntry();
/// Calls `function` in a frame whose personality routine is pyplexGuardPersonality.
void pyplexCallGuarded(void (*function)());

// Called from assembly.

void* pyplexTlsSlowPath(std::uintptr_t module, std::uintptr_t offset) noexcept;
int pyplexGuardPersonality(int version, int actions) noexcept;
}
#pragma GCC visibility pop

}  // namespace pyplex::loader::detail
