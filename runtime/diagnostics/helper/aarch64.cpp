#include "runtime/diagnostics/helper/registers.h"

namespace pyplex::crash {
namespace {

constexpr int kLinkRegister = 30;

}  // namespace

Registers registersAt(const mcontext_t& context) {
  Registers registers{context.pc, {std::begin(context.regs), std::end(context.regs)}};
  registers.general.push_back(context.sp);
  registers.general[kLinkRegister] = withoutSignature(registers.general[kLinkRegister]);
  return registers;
}

void undoCall(Registers& registers, CrashedProcess&) {
  registers.pc = registers.general[kLinkRegister];
}

std::uint64_t withoutSignature(std::uint64_t address) {
  // The hint is XPACLRI, which a CPU without pointer authentication skips.
  asm("mov x30, %0\n\thint #7\n\tmov %0, x30" : "+r"(address) : : "x30");
  return address;
}

}  // namespace pyplex::crash
