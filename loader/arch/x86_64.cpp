#include <cpuid.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "loader/arch/arch.h"

extern "C" {
// Read by the slow paths in x86_64.S. A size of zero means that the CPU has only FXSAVE.
std::uint64_t pyplexXsaveSize = 0;
std::uint32_t pyplexXsaveMask = 0;
}

namespace pyplex::loader::detail {
namespace {

using Kind = RelocationKind;

constexpr RelocationType kRelocations[] = {
    {R_X86_64_RELATIVE, Kind::Relative, "R_X86_64_RELATIVE"},
    {R_X86_64_64, Kind::Absolute, "R_X86_64_64"},
    {R_X86_64_GLOB_DAT, Kind::GotEntry, "R_X86_64_GLOB_DAT"},
    {R_X86_64_JUMP_SLOT, Kind::PltEntry, "R_X86_64_JUMP_SLOT"},
    {R_X86_64_IRELATIVE, Kind::Indirect, "R_X86_64_IRELATIVE"},
    {R_X86_64_DTPMOD64, Kind::TlsModule, "R_X86_64_DTPMOD64"},
    {R_X86_64_DTPOFF64, Kind::TlsOffset, "R_X86_64_DTPOFF64"},
    {R_X86_64_TPOFF64, Kind::TlsStatic, "R_X86_64_TPOFF64"},
    {R_X86_64_TLSDESC, Kind::TlsDescriptor, "R_X86_64_TLSDESC"},
    {R_X86_64_32, Kind::Absolute32, "R_X86_64_32"},
    {R_X86_64_PC32, Kind::PcRelative32, "R_X86_64_PC32"},
    {R_X86_64_SIZE64, Kind::Size, "R_X86_64_SIZE64"},
    {R_X86_64_SIZE32, Kind::Size32, "R_X86_64_SIZE32"},
    {R_X86_64_NONE, Kind::None, "R_X86_64_NONE"},
    {R_X86_64_COPY, Kind::Unsupported, "R_X86_64_COPY"},
    {R_X86_64_32S, Kind::Unsupported, "R_X86_64_32S"},
    {R_X86_64_PC64, Kind::Unsupported, "R_X86_64_PC64"},
    {R_X86_64_TPOFF32, Kind::Unsupported, "R_X86_64_TPOFF32"},
};

// Saves x87, SSE, AVX, AVX-512 and APX state. AMX tiles would take 8 KiB of stack, and nothing
// that a slow path calls touches them.
[[gnu::constructor]] void measureXsaveArea() {
  constexpr std::uint32_t kWanted = 0b1110'0111 | 1U << 19;
  constexpr unsigned kStateLeaf = 0xd;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE)) return;
  asm("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  pyplexXsaveMask = eax & kWanted;
  pyplexXsaveSize = 512 + 64;  // the legacy area and the header
  for (unsigned component = 2; component < 32; ++component) {
    if (!(pyplexXsaveMask >> component & 1)) continue;
    __cpuid_count(kStateLeaf, component, eax, ebx, ecx, edx);
    if (ebx + eax > pyplexXsaveSize) pyplexXsaveSize = ebx + eax;
  }
}

std::uintptr_t threadPointer() {
  std::uintptr_t pointer;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

void writeThunk(std::byte* code, std::size_t recordDistance) {
  constexpr unsigned char kCode[] = {
      0xf3, 0x0f, 0x1e, 0xfa,           // endbr64
      0x4c, 0x8d, 0x1d, 0,    0, 0, 0,  // lea record(%rip), %r11
      0x41, 0xff, 0x23,                 // jmp *(%r11)
      0xf3, 0x0f, 0x1e, 0xfa,           // endbr64
      0x48, 0x8b, 0x0d, 0,    0, 0, 0,  // mov record+16(%rip), %rcx
      0xff, 0x25, 0,    0,    0, 0,     // jmp *record+8(%rip)
  };
  static_assert(sizeof kCode <= kThunkSize);
  std::memcpy(code, kCode, sizeof kCode);
  const auto pointAt = [&](std::size_t field, std::size_t instructionEnd) {
    const auto displacement = static_cast<std::int32_t>(recordDistance + field - instructionEnd);
    std::memcpy(code + instructionEnd - sizeof displacement, &displacement, sizeof displacement);
  };
  pointAt(0, 11);
  pointAt(16, 25);
  pointAt(8, 31);
}

// A trampoline is written piece by piece, so its instructions are the operands of nearby stores.
bool holdsTrampoline(std::string_view bytes) {
  constexpr std::string_view kLoadTarget = "\x49\xbb";    // movabs $target, %r11
  constexpr std::string_view kLoadFrame = "\x49\xba";     // movabs $frame, %r10
  constexpr std::string_view kJump = "\x49\xff\xe3\x90";  // jmp *%r11; nop
  constexpr std::size_t kReach = 128;
  for (std::size_t at = bytes.find(kJump); at != bytes.npos; at = bytes.find(kJump, at + 1)) {
    const std::string_view around = bytes.substr(at - std::min(at, kReach), 2 * kReach);
    if (around.find(kLoadTarget) != around.npos && around.find(kLoadFrame) != around.npos) {
      return true;
    }
  }
  return false;
}

// The levels of the x86-64 psABI. The builtin also checks that the kernel saves the registers.
std::size_t countLevels() {
  const auto has = [](unsigned leaf, unsigned bits) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(leaf, &eax, &ebx, &ecx, &edx) && (ecx & bits) == bits;
  };
  constexpr unsigned kExtendedLeaf = 0x80000001;
  __builtin_cpu_init();
  const bool v2 =
      has(1, bit_CMPXCHG16B | bit_POPCNT | bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2) &&
      has(kExtendedLeaf, bit_LAHF_LM);
  const bool v3 = v2 && has(1, bit_F16C | bit_FMA | bit_MOVBE) && has(kExtendedLeaf, bit_LZCNT) &&
                  __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
                  __builtin_cpu_supports("bmi2");
  const bool v4 = v3 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");
  return v2 + v3 + v4;
}

std::span<const char* const> supportedLevels() {
  static constexpr const char* kLevels[] = {"x86-64-v4", "x86-64-v3", "x86-64-v2"};
  static const std::size_t count = countLevels();
  return std::span(kLevels).last(count);
}

}  // namespace

constinit const ArchTraits kArch = {
    .machine = EM_X86_64,
    .triplet = "x86_64-linux-gnu",
    .cacheFlags = 0x0303,
    .relocations = kRelocations,
    .gotEntriesTakeAddend = false,
    .argumentRegisters = 6,
    .featureProperty = 0,
    .codeProtection = [](std::uint32_t) { return 0; },
    .callIfuncResolver =
        [](std::uintptr_t resolver) { return reinterpret_cast<std::uintptr_t (*)()>(resolver)(); },
    .threadPointer = threadPointer,
    .writeThunk = writeThunk,
    .directThunkOffset = 14,
    .programCounter = [](const ucontext_t& context) -> std::uintptr_t {
      return context.uc_mcontext.gregs[REG_RIP];
    },
    .stackPointer = [](const ucontext_t& context) -> std::uintptr_t {
      return context.uc_mcontext.gregs[REG_RSP];
    },
    .returnAddress = [](const ucontext_t& context) -> std::uintptr_t {
      return *reinterpret_cast<const std::uintptr_t*>(context.uc_mcontext.gregs[REG_RSP]);
    },
    .holdsTrampoline = holdsTrampoline,
    .tunedFolders = supportedLevels,
};

}  // namespace pyplex::loader::detail
