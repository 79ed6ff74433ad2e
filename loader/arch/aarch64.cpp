#include <elf.h>
#include <sys/auxv.h>

#include <cstring>

#include "loader/arch/arch.h"

extern "C" {
// Read by the slow paths in aarch64.S.
std::uint32_t pyplexHasSve = 0;
}

namespace pyplex::loader::detail {
namespace {

using Kind = RelocationKind;

// The headers of glibc 2.28 lack most of these.
constexpr std::uint64_t kHwcapSve = 1U << 22;
constexpr std::uint64_t kHwcap2Bti = 1U << 17;
constexpr std::uint32_t kFeatureProperty = 0xc0000000;
constexpr std::uint32_t kFeatureBti = 1;
constexpr int kProtectBti = 0x10;

constexpr RelocationType kRelocations[] = {
    {R_AARCH64_RELATIVE, Kind::Relative, "R_AARCH64_RELATIVE"},
    {R_AARCH64_ABS64, Kind::Absolute, "R_AARCH64_ABS64"},
    {R_AARCH64_GLOB_DAT, Kind::GotEntry, "R_AARCH64_GLOB_DAT"},
    {R_AARCH64_JUMP_SLOT, Kind::PltEntry, "R_AARCH64_JUMP_SLOT"},
    {R_AARCH64_IRELATIVE, Kind::Indirect, "R_AARCH64_IRELATIVE"},
    {R_AARCH64_TLSDESC, Kind::TlsDescriptor, "R_AARCH64_TLSDESC"},
    {R_AARCH64_TLS_DTPMOD, Kind::TlsModule, "R_AARCH64_TLS_DTPMOD"},
    {R_AARCH64_TLS_DTPREL, Kind::TlsOffset, "R_AARCH64_TLS_DTPREL"},
    {R_AARCH64_TLS_TPREL, Kind::TlsStatic, "R_AARCH64_TLS_TPREL"},
    {R_AARCH64_NONE, Kind::None, "R_AARCH64_NONE"},
    {R_AARCH64_COPY, Kind::Unsupported, "R_AARCH64_COPY"},
    {R_AARCH64_ABS32, Kind::Unsupported, "R_AARCH64_ABS32"},
    {R_AARCH64_ABS16, Kind::Unsupported, "R_AARCH64_ABS16"},
    {R_AARCH64_PREL64, Kind::Unsupported, "R_AARCH64_PREL64"},
    {R_AARCH64_PREL32, Kind::Unsupported, "R_AARCH64_PREL32"},
    {R_AARCH64_PREL16, Kind::Unsupported, "R_AARCH64_PREL16"},
    {580, Kind::Unsupported, "R_AARCH64_AUTH_ABS64"},
    {1041, Kind::Unsupported, "R_AARCH64_AUTH_RELATIVE"},
    {1042, Kind::Unsupported, "R_AARCH64_AUTH_GLOB_DAT"},
    {1043, Kind::Unsupported, "R_AARCH64_AUTH_TLSDESC"},
    {1044, Kind::Unsupported, "R_AARCH64_AUTH_IRELATIVE"},
};

[[gnu::constructor]] void detectSve() { pyplexHasSve = (getauxval(AT_HWCAP) & kHwcapSve) != 0; }

int codeProtection(std::uint32_t features) {
  return (features & kFeatureBti) && (getauxval(AT_HWCAP2) & kHwcap2Bti) ? kProtectBti : 0;
}

// Bit 62 of the first argument tells the resolver that there is a second.
std::uintptr_t callIfuncResolver(std::uintptr_t resolver) {
  struct Capabilities {
    std::uint64_t size, hwcap, hwcap2;
  };
  const Capabilities all = {sizeof all, getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
  using Resolver = std::uintptr_t (*)(std::uint64_t, const Capabilities*);
  return reinterpret_cast<Resolver>(resolver)(all.hwcap | std::uint64_t{1} << 62, &all);
}

std::uintptr_t threadPointer() {
  return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer());
}

// x16 and x17 are the only registers that a call may lose on its way, under the variant PCS too.
void writeThunk(std::byte* code, std::size_t recordDistance) {
  // The operand with which the instruction at this position reaches a field of the record.
  const auto reach = [&](std::size_t field, std::size_t position) {
    return static_cast<std::uint32_t>((recordDistance + field) / 4 - position) << 5;
  };
  const std::uint32_t instructions[] = {
      0xd503245f,                 // bti c
      0x10000010 | reach(0, 1),   // adr x16, record
      0xf9400211,                 // ldr x17, [x16]
      0xd61f0220,                 // br x17
      0xd503245f,                 // bti c
      0x58000003 | reach(16, 5),  // ldr x3, record+16
      0x58000011 | reach(8, 6),   // ldr x17, record+8
      0xd61f0220,                 // br x17
  };
  std::memcpy(code, instructions, sizeof instructions);
}

// A trampoline is copied from a template, which loads the target and the frame from the words that
// follow it, and jumps.
bool holdsTrampoline(std::string_view bytes) {
  constexpr std::string_view kJump = "\x20\x02\x1f\xd6";  // br x17
  constexpr std::uint32_t kAnyNearLiteral = 0xf << 5;
  constexpr std::uint32_t kAnyRegister = 0x1f;
  for (std::size_t at = bytes.find(kJump, 8); at != bytes.npos; at = bytes.find(kJump, at + 1)) {
    std::uint32_t loads[2];
    std::memcpy(loads, &bytes[at - sizeof loads], sizeof loads);
    if ((loads[0] & ~kAnyNearLiteral) == 0x58000011 &&                   // ldr x17, target
        (loads[1] & ~(kAnyNearLiteral | kAnyRegister)) == 0x58000000) {  // ldr xN, frame
      return true;
    }
  }
  return false;
}

}  // namespace

constinit const ArchTraits kArch = {
    .machine = EM_AARCH64,
    .triplet = "aarch64-linux-gnu",
    .cacheFlags = 0x0a03,
    .relocations = kRelocations,
    .gotEntriesTakeAddend = true,
    .argumentRegisters = 8,
    .featureProperty = kFeatureProperty,
    .codeProtection = codeProtection,
    .callIfuncResolver = callIfuncResolver,
    .threadPointer = threadPointer,
    .writeThunk = writeThunk,
    .directThunkOffset = 16,
    .programCounter = [](const ucontext_t& context) -> std::uintptr_t {
      return context.uc_mcontext.pc;
    },
    .stackPointer = [](const ucontext_t& context) -> std::uintptr_t {
      return context.uc_mcontext.sp;
    },
    .returnAddress = [](const ucontext_t& context) -> std::uintptr_t {
      return context.uc_mcontext.regs[30];
    },
    .holdsTrampoline = holdsTrampoline,
    .tunedFolders = [] { return std::span<const char* const>(); },
};

}  // namespace pyplex::loader::detail
