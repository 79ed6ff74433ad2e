#include <cpuid.h>

#include "tools/commands/doctor/cpu.h"

namespace pyplex::tools {
namespace {

struct Leaf {
  Leaf(unsigned number, unsigned subleaf) { __get_cpuid_count(number, subleaf, &a, &b, &c, &d); }
  unsigned a = 0, b = 0, c = 0, d = 0;
};

std::string brand() {
  const Leaf leaves[] = {{0x80000002, 0}, {0x80000003, 0}, {0x80000004, 0}};
  std::string text(reinterpret_cast<const char*>(leaves), sizeof leaves);
  text.erase(text.find_last_not_of(std::string(" \0", 2)) + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace

Cpu describeCpu() {
  // __builtin_cpu_supports also checks that the kernel saves the registers. Older compilers lack
  // its names for the last three features, so those come from CPUID.
  const bool avx512 = __builtin_cpu_supports("avx512f") != 0;
  const auto bit = [](unsigned word, unsigned index) { return (word >> index & 1U) != 0; };
  return {"x86-64",
          brand(),
          {{"avx2", __builtin_cpu_supports("avx2") != 0},
           {"fma", __builtin_cpu_supports("fma") != 0},
           {"avx512", avx512},
           {"avx512_vnni", avx512 && bit(Leaf(7, 0).c, 11)},
           {"bf16", avx512 && bit(Leaf(7, 1).a, 5)},
           {"amx", avx512 && bit(Leaf(7, 0).d, 24)}}};
}

}  // namespace pyplex::tools
