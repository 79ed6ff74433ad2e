#include "runtime/python/elf_file.h"

#include <fcntl.h>
#include <gelf.h>
#include <link.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

// The linker's name for this library's own ELF header.
extern "C" const ElfW(Ehdr) ownElfHeader __asm__("__ehdr_start")
    __attribute__((visibility("hidden")));

namespace pyplex::detail {
namespace {

std::string architectureName(unsigned machine) {
  switch (machine) {
    case EM_X86_64:
      return "x86-64";
    case EM_AARCH64:
      return "aarch64";
    case EM_386:
      return "32-bit x86";
    case EM_ARM:
      return "32-bit Arm";
    default:
      return "ELF machine " + std::to_string(machine);
  }
}

std::vector<std::string> neededLibraries(Elf* elf) {
  std::vector<std::string> needed;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNAMIC) continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(data, i, &entry) != nullptr; ++i) {
      if (entry.d_tag != DT_NEEDED) continue;
      if (const char* name = elf_strptr(elf, header.sh_link, entry.d_un.d_val)) {
        needed.emplace_back(name);
      }
    }
  }
  return needed;
}

}  // namespace

std::optional<ElfSummary> summarizeElf(const std::string& path) {
  static const bool ready = elf_version(EV_CURRENT) != EV_NONE;
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  // A shortage must not pass for a file that is missing, or that is no program.
  if (descriptor < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
    throw std::system_error(errno, std::generic_category(), "cannot open " + path);
  }
  if (descriptor < 0) return std::nullopt;
  const std::unique_ptr<int, void (*)(int*)> closer(&descriptor, [](int* open) { close(*open); });
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(descriptor, ELF_C_READ, nullptr),
                                                elf_end);
  GElf_Ehdr header;
  if (!ready || !elf || gelf_getehdr(elf.get(), &header) == nullptr) return std::nullopt;
  return ElfSummary{architectureName(header.e_machine), neededLibraries(elf.get())};
}

std::string ownArchitecture() { return architectureName(ownElfHeader.e_machine); }

}  // namespace pyplex::detail
