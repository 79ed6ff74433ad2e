// Unwinds and names the frames of a crashed thread, with libdw.
//
// It finds libraries by the process's mappings alone, so it needs no help from either loader, and
// each private copy of a file is simply one more module.
#pragma once

#include <elfutils/libdwfl.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/diagnostics/helper/registers.h"

namespace pyplex::crash {

class Unwinder {
 public:
  /// Throws std::runtime_error.
  Unwinder(CrashedProcess& process, Registers registers);

  /// For each frame from the innermost, an address inside the instruction that it is running.
  std::vector<std::uint64_t> unwind();
  /// The function, the source line and the library, as far as each is known.
  std::string describe(std::uint64_t address);

 private:
  void attach();
  /// Reports a library to libdw on first use, since the process may map tens of thousands.
  Dwfl_Module* moduleAt(std::uint64_t address);
  int addFrame(Dwfl_Frame* frame);

  CrashedProcess& process_;
  Registers registers_;
  std::unique_ptr<Elf, int (*)(Elf*)> ownProgram_{nullptr, elf_end};
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> dwfl_;
  std::map<const CodeMapping*, Dwfl_Module*> modules_;
  std::vector<std::uint64_t> frames_;
};

}  // namespace pyplex::crash
