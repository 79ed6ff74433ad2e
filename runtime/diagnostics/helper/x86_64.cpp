#include "runtime/diagnostics/helper/registers.h"

namespace pyplex::crash {
namespace {

constexpr int kDwarfOrder[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                               REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
constexpr int kStackPointer = 7;

}  // namespace

Registers registersAt(const mcontext_t& context) {
  Registers registers;
  registers.pc = context.gregs[REG_RIP];
  for (const int index : kDwarfOrder) registers.general.push_back(context.gregs[index]);
  return registers;
}

void undoCall(Registers& registers, CrashedProcess& process) {
  std::uint64_t& stack = registers.general[kStackPointer];
  if (process.read(stack, &registers.pc, sizeof registers.pc)) stack += sizeof registers.pc;
}

std::uint64_t withoutSignature(std::uint64_t address) { return address; }

}  // namespace pyplex::crash
