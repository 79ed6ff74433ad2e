// What unwinding needs to know of an architecture. A port defines these in <arch>.cpp.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <vector>

#include "runtime/diagnostics/helper/crashed_process.h"

namespace pyplex::crash {

struct Registers {
  std::uint64_t pc = 0;
  /// By DWARF number, from 0.
  std::vector<std::uint64_t> general;
};

Registers registersAt(const mcontext_t& context);

/// Changes the registers to the caller's, as after a call through a bad pointer. It is right only
/// if the called function has run no instruction.
void undoCall(Registers& registers, CrashedProcess& process);

/// A return address, without the signature that the CPU may have put into its upper bits.
std::uint64_t withoutSignature(std::uint64_t address);

}  // namespace pyplex::crash
