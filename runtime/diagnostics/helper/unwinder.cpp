#include "runtime/diagnostics/helper/unwinder.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <sys/auxv.h>

#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <utility>

#include "runtime/diagnostics/report_line.h"

namespace pyplex::crash {
namespace {

/// A damaged stack may have no end. An overflowed one of 8 MiB has no more than this.
constexpr std::size_t kMaxFrames = std::size_t{1} << 19;
constexpr std::size_t kMaxNameLength = 300;
/// Stands for both the process's id and the thread's. libdw only passes it to our callbacks.
constexpr pid_t kThread = 1;

constexpr Dwfl_Callbacks kFinders{dwfl_linux_proc_find_elf, dwfl_standard_find_debuginfo, nullptr,
                                  nullptr};

/// What the loader added to the file's addresses. Empty if the mapping is of no ELF segment.
std::optional<std::uint64_t> biasOf(const CodeMapping& mapping) {
  const int fd = open(mapping.path.c_str(), O_RDONLY | O_NONBLOCK);
  Elf* elf = elf_begin(fd, ELF_C_READ, nullptr);
  std::optional<std::uint64_t> bias;
  GElf_Phdr segment;
  for (int i = 0; !bias && gelf_getphdr(elf, i, &segment) != nullptr; ++i) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 &&
        segment.p_offset < mapping.offset + (mapping.end - mapping.start) &&
        mapping.offset < segment.p_offset + segment.p_filesz) {
      bias = (mapping.start - mapping.offset) - (segment.p_vaddr - segment.p_offset);
    }
  }
  elf_end(elf);
  close(fd);
  return bias;
}

std::string demangle(std::string name) {
  name = name.substr(0, name.find('@'));
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  // The prefix is checked because a short C name can demangle as a type: "f" as "float".
  if (demangled && name.starts_with("_Z")) name = demangled.get();
  return name.size() > kMaxNameLength ? name.substr(0, kMaxNameLength) + "..." : name;
}

std::string hex(std::uint64_t number) { return detail::FixedText<18>(detail::Hex{number}).data(); }

}  // namespace

Unwinder::Unwinder(CrashedProcess& process, Registers registers)
    : process_(process), registers_(std::move(registers)), dwfl_(dwfl_begin(&kFinders), dwfl_end) {
  if (!dwfl_) throw std::runtime_error(dwfl_errmsg(-1));
  attach();
}

void Unwinder::attach() {
  static Dwfl_Thread_Callbacks callbacks{};
  callbacks.next_thread = [](Dwfl*, void* self, void** thread) -> pid_t {
    return std::exchange(*thread, self) == nullptr ? kThread : 0;
  };
  callbacks.memory_read = [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* self) {
    CrashedProcess& process = static_cast<Unwinder*>(self)->process_;
    if (!process.read(address, word, sizeof *word)) return false;
    // libdw does not remove the pointer authentication code from a return address.
    if (process.findCode(withoutSignature(*word)) != nullptr) *word = withoutSignature(*word);
    return true;
  };
  callbacks.set_initial_registers = [](Dwfl_Thread* thread, void* self) {
    const auto& [pc, general] = static_cast<Unwinder*>(self)->registers_;
    dwfl_thread_state_register_pc(thread, pc);
    return dwfl_thread_state_registers(thread, 0, general.size(), general.data());
  };

  // libdw learns the architecture from any ELF file, and the crash may have been in none.
  const int fd = open(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), O_RDONLY);
  ownProgram_.reset(elf_begin(fd, ELF_C_READ_MMAP, nullptr));
  close(fd);
  if (!dwfl_attach_state(dwfl_.get(), ownProgram_.get(), kThread, &callbacks, this)) {
    throw std::runtime_error(dwfl_errmsg(-1));
  }
}

Dwfl_Module* Unwinder::moduleAt(std::uint64_t address) {
  const CodeMapping* mapping = process_.findCode(address);
  if (mapping == nullptr) return nullptr;
  const auto [entry, isNew] = modules_.try_emplace(mapping);
  if (const auto bias = isNew ? biasOf(*mapping) : std::nullopt) {
    const char* path = mapping->path.c_str();
    dwfl_report_begin_add(dwfl_.get());
    entry->second = dwfl_report_elf(dwfl_.get(), path, path, -1, *bias, true);
    dwfl_report_end(dwfl_.get(), nullptr, nullptr);
  }
  return entry->second;
}

int Unwinder::addFrame(Dwfl_Frame* frame) {
  Dwarf_Addr pc = 0;
  bool isExact = false;
  if (!dwfl_frame_pc(frame, &pc, nullptr)) return DWARF_CB_ABORT;
  // Asking for isExact makes libdw unwind this frame, so report the frame's library first.
  moduleAt(pc);
  dwfl_frame_pc(frame, &pc, &isExact);
  frames_.push_back(isExact ? pc : pc - 1);
  return frames_.size() < kMaxFrames && process_.findCode(pc) ? DWARF_CB_OK : DWARF_CB_ABORT;
}

std::vector<std::uint64_t> Unwinder::unwind() {
  if (process_.findCode(registers_.pc) == nullptr) {
    // Most likely a call through a bad pointer.
    frames_.push_back(registers_.pc);
    undoCall(registers_, process_);
    --registers_.pc;
  }
  const auto add = [](Dwfl_Frame* frame, void* self) {
    return static_cast<Unwinder*>(self)->addFrame(frame);
  };
  // The result is ignored: on some systems, libdw reports the outermost frame as an error.
  dwfl_getthread_frames(dwfl_.get(), kThread, add, this);
  return std::move(frames_);
}

std::string Unwinder::describe(std::uint64_t address) {
  Dwfl_Module* module = moduleAt(address);
  const CodeMapping* mapping = process_.findCode(address);
  if (module == nullptr) {
    const std::string where = mapping == nullptr      ? "not code"
                              : mapping->path.empty() ? "generated code"
                                                      : mapping->path;
    return hex(address) + " (" + where + ")";
  }
  GElf_Off offset = 0;
  GElf_Sym symbol;
  const char* name =
      dwfl_module_addrinfo(module, address, &offset, &symbol, nullptr, nullptr, nullptr);
  std::string text = name != nullptr ? demangle(name) : "??";
  int line = 0;
  if (Dwfl_Line* source = dwfl_module_getsrc(module, address)) {
    const char* file = dwfl_lineinfo(source, nullptr, &line, nullptr, nullptr, nullptr);
    if (file != nullptr) text.append(" at ").append(file).append(":").append(std::to_string(line));
  }
  GElf_Addr bias = 0;
  dwfl_module_getelf(module, &bias);
  return text + " (" + mapping->path + "+" + hex(address - bias) + ")";
}

}  // namespace pyplex::crash
