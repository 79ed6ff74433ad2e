#include "loader/tls/static_block.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "loader/arch/arch.h"
#include "loader/support/errors.h"
#include "loader/support/locks.h"

namespace pyplex::loader::detail {
namespace {

// The start of the generated file, which is one writable segment. Strings and the image follow.
struct Stub {
  Elf64_Ehdr header;
  Elf64_Phdr load, dynamic, stack, tls;
  Elf64_Dyn entries[10];
  Elf64_Sym symbols[2];
  std::uint32_t hash[6];
  Elf64_Rela relocation;
  std::intptr_t result;
};

Elf64_Ehdr makeHeader() {
  Elf64_Ehdr header = {};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = EV_CURRENT;
  header.e_type = ET_DYN;
  header.e_machine = kArch.machine;
  header.e_version = EV_CURRENT;
  header.e_phoff = offsetof(Stub, load);
  header.e_ehsize = sizeof header;
  header.e_phentsize = sizeof(Elf64_Phdr);
  header.e_phnum = 4;
  return header;
}

Elf64_Phdr makeSegment(std::uint32_t type, std::size_t start, std::size_t size, std::size_t align) {
  return {type, PF_R | PF_W, start, start, start, size, size, align};
}

// With a symbol, the relocation names that variable in `library`; else the start of `contents`.
std::string generate(const TlsTemplate& contents, const std::string& library,
                     const std::string& symbol) {
  const bool imports = !symbol.empty();
  const std::string strings = '\0' + symbol + '\0' + library + '\0';
  const std::size_t imageStart = alignUp(sizeof(Stub) + strings.size(), contents.alignment);
  const std::size_t fileSize = imageStart + contents.image.size();
  const auto type = std::find_if(kArch.relocations.begin(), kArch.relocations.end(),
                                 [](auto& each) { return each.kind == RelocationKind::TlsStatic; });
  Stub stub = {
      .header = makeHeader(),
      .load = makeSegment(PT_LOAD, 0, fileSize, systemPageSize()),
      .dynamic = makeSegment(PT_DYNAMIC, offsetof(Stub, entries), sizeof stub.entries, 8),
      .stack = makeSegment(PT_GNU_STACK, 0, 0, 16),  // else glibc makes all stacks executable
      .tls = makeSegment(imports ? PT_NULL : PT_TLS, imageStart, contents.image.size(),
                         contents.alignment),
      .entries = {{DT_STRTAB, {sizeof(Stub)}},
                  {DT_STRSZ, {strings.size()}},
                  {DT_SYMTAB, {offsetof(Stub, symbols)}},
                  {DT_SYMENT, {sizeof(Elf64_Sym)}},
                  {DT_HASH, {offsetof(Stub, hash)}},
                  {DT_RELA, {offsetof(Stub, relocation)}},
                  {DT_RELASZ, {sizeof(Elf64_Rela)}},
                  {DT_RELAENT, {sizeof(Elf64_Rela)}},
                  {imports ? DT_NEEDED : DT_NULL, {symbol.size() + 2}}},
      .symbols = {{}, {1, ELF64_ST_INFO(STB_GLOBAL, STT_TLS), STV_DEFAULT, SHN_UNDEF, 0, 0}},
      .hash = {1, 2},  // one empty bucket, two symbols
      .relocation = {offsetof(Stub, result), ELF64_R_INFO(imports ? 1 : 0, type->number), 0},
      .result = 0,
  };
  stub.tls.p_memsz = contents.size;

  std::string file(reinterpret_cast<const char*>(&stub), sizeof stub);
  file += strings;
  file.resize(imageStart);
  file.append(reinterpret_cast<const char*>(contents.image.data()), contents.image.size());
  return file;
}

// glibc takes a path that it has seen before to mean the same library, and descriptor numbers
// repeat. So each path spells a serial number in binary, with "./" and "/", which change nothing.
std::string uniquePath(const base::FileDescriptor& file, std::uint64_t serial) {
  // Not "self": a debugger opens the path too, and would find a pipe of its own there and hang.
  char process[32] = {};
  if (readlink("/proc/self", process, sizeof process - 1) < 0) {
    throwSystemError("it uses initial-exec TLS, which needs /proc");
  }
  std::string path = concat("/proc/", process, "/fd/");
  for (auto bits = serial; bits != 0; bits >>= 1) {
    path += bits & 1 ? "./" : "/";
  }
  return path + std::to_string(file.get());
}

}  // namespace

void StaticBlock::Closer::operator()(void* handle) const { dlclose(handle); }

StaticBlock StaticBlock::reserve(const TlsTemplate& contents) {
  return StaticBlock(generate(contents, "", ""));
}

StaticBlock StaticBlock::locate(const std::string& library, const std::string& symbol) {
  return StaticBlock(generate({}, library, symbol));
}

void StaticBlock::closeLater() noexcept {
  auto& deferred = immortal<std::list<Opened>>();  // exists, so this cannot throw
  const std::lock_guard lock(processMutex());
  deferred.splice(deferred.end(), library_);
}

void StaticBlock::closeDeferred() {
  auto& deferred = immortal<std::list<Opened>>();
  std::list<Opened> due;
  {
    const std::lock_guard lock(processMutex());
    due.swap(deferred);
  }
  // The latest first, since glibc reclaims static TLS only from the end.
  due.sort([](const Opened& a, const Opened& b) { return a.serial < b.serial; });
  while (!due.empty()) due.pop_back();
}

StaticBlock::StaticBlock(const std::string& contents) {
  closeDeferred();
  static std::atomic<std::uint64_t> count{0};
  auto& [serial, handle] = library_.front();
  serial = count.fetch_add(1, std::memory_order_relaxed) + 1;
  const base::FileDescriptor file(memfd_create("pyplex-static-tls", MFD_CLOEXEC));
  if (!file || write(file.get(), contents.data(), contents.size()) != std::ssize(contents)) {
    throwSystemError("cannot create a stub for its initial-exec TLS");
  }
  const std::string path = uniquePath(file, serial);
  handle.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  link_map* map = nullptr;
  if (!handle || dlinfo(handle.get(), RTLD_DI_LINKMAP, &map) != 0) {
    std::string_view reason = dlerror();
    if (reason.starts_with(path + ": ")) reason.remove_prefix(path.size() + 2);
    throwFileError(concat("it uses initial-exec TLS, which glibc cannot provide (", reason,
                          "). Start the process with more room, as in GLIBC_TUNABLES=",
                          "glibc.rtld.optional_static_tls=65536. A library that does not use "
                          "Python or torch can be shared instead"));
  }
  offset_ = reinterpret_cast<const Stub*>(map->l_addr)->result;
  // The path is about to mean some other file, which a debugger must not open.
  map->l_name[0] = '\0';
}

}  // namespace pyplex::loader::detail
