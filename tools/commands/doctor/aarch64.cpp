#include <sys/auxv.h>
#include <sys/prctl.h>

#include <cstdint>
#include <utility>

#include "tools/commands/doctor/cpu.h"

namespace pyplex::tools {
namespace {

// The bits of the kernel's asm/hwcap.h, of which older headers lack some.
constexpr unsigned kAtomics = 8, kHalfVectors = 10, kCpuId = 11, kDotProduct = 20, kSve = 22,
                   kSignedAddresses = 30;
constexpr unsigned kSve2 = 1, kInt8Matrices = 13, kBFloat16 = 14, kBranchTargets = 17;

bool has(unsigned long word, unsigned bit) { return (getauxval(word) >> bit & 1U) != 0; }

std::string model() {
  constexpr unsigned kArm = 0x41;
  constexpr std::pair<unsigned, const char*> kParts[] = {
      {0xd08, "Cortex-A72"},  {0xd0b, "Cortex-A76"},   {0xd0c, "Neoverse N1"},
      {0xd40, "Neoverse V1"}, {0xd42, "Cortex-A78AE"}, {0xd49, "Neoverse N2"},
      {0xd4f, "Neoverse V2"}};
  if (!has(AT_HWCAP, kCpuId)) return {};
  std::uint64_t id = 0;
  asm("mrs %0, midr_el1" : "=r"(id));
  for (const auto& [part, name] : kParts) {
    if ((id >> 24 & 0xff) == kArm && (id >> 4 & 0xfff) == part) return name;
  }
  return {};
}

}  // namespace

Cpu describeCpu() {
  const int vectorBytes = prctl(PR_SVE_GET_VL, 0, 0, 0, 0);
  return {"aarch64",
          model(),
          {{"lse", has(AT_HWCAP, kAtomics)},
           {"fp16", has(AT_HWCAP, kHalfVectors)},
           {"dotprod", has(AT_HWCAP, kDotProduct)},
           {"bf16", has(AT_HWCAP2, kBFloat16)},
           {"i8mm", has(AT_HWCAP2, kInt8Matrices)},
           {"sve", has(AT_HWCAP, kSve)},
           {"sve2", has(AT_HWCAP2, kSve2)},
           {"bti", has(AT_HWCAP2, kBranchTargets)},
           {"pac", has(AT_HWCAP, kSignedAddresses)}},
          vectorBytes > 0 ? (vectorBytes & PR_SVE_VL_LEN_MASK) * 8 : 0};
}

}  // namespace pyplex::tools
