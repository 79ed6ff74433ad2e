#include "loader/link/image.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "loader/arch/arch.h"
#include "loader/support/errors.h"

// LeakSanitizer looks for pointers only in the libraries that glibc lists. Null without it.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __lsan_register_root_region(const void*, size_t);
[[gnu::weak, gnu::visibility("default")]] void __lsan_unregister_root_region(const void*, size_t);
}

namespace pyplex::loader::detail {
namespace {

std::vector<std::byte> readAt(const base::FileDescriptor& file, std::uint64_t offset,
                              std::size_t size) {
  std::vector<std::byte> bytes(size);
  const ssize_t count = pread(file.get(), bytes.data(), size, static_cast<off_t>(offset));
  if (count < 0) throwSystemError("cannot read it");
  bytes.resize(count);
  return bytes;
}

Segments readSegments(const base::FileDescriptor& file, std::uint64_t fileSize) {
  const Elf64_Ehdr header =
      parseElfHeader(readAt(file, 0, sizeof(Elf64_Ehdr)), fileSize, kArch.machine);
  if (header.e_type != ET_DYN) throwFileError("it is a program, not a shared library");
  return parseSegments(readAt(file, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)), fileSize);
}

}  // namespace

void* Image::segmentAddress(std::uint32_t type) const {
  const Elf64_Phdr* segment = findSegment(segments, type);
  return segment ? reinterpret_cast<void*>(bias + segment->p_vaddr) : nullptr;
}

std::uintptr_t Image::addressOf(const Elf64_Sym& symbol) const {
  const std::uintptr_t address = symbol.st_value + (symbol.st_shndx == SHN_ABS ? 0 : bias);
  return ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC ? kArch.callIfuncResolver(address)
                                                        : address;
}

MappedImage::MappedImage(const base::FileDescriptor& file, std::uint64_t fileSize) {
  segments = readSegments(file, fileSize);
  layout_ = planLayout(segments, systemPageSize());
  const AddressRange pages = layout_.extent();
  mapping_ = Mapping::anonymous(pages.size(), PROT_NONE, layout_.alignment, pages.start);
  bias = mapping_.start() - pages.start;
  extent = {mapping_.start(), mapping_.start() + pages.size()};
  mapRegions(file);
  dynamic = parseDynamicTable(view());
  if (dynamic.isProgram) throwFileError("it is a program, not a shared library");
  if (dynamic.noOpen) throwFileError("it was linked with -z nodlopen");
  if (kArch.featureProperty != 0) {
    codeProtection_ = kArch.codeProtection(gnuProperty(view(), kArch.featureProperty));
    // Mapped again, since a policy may forbid any mprotect that names PROT_EXEC.
    if (codeProtection_ != 0) mapRegions(file);
  }
  addBiasToDynamicTable();
  createTlsModule();
  tellLeakSanitizer(__lsan_register_root_region);
}

MappedImage::~MappedImage() { tellLeakSanitizer(__lsan_unregister_root_region); }

int MappedImage::protectionOf(const Region& region) const {
  return region.protection | (region.protection & PROT_EXEC ? codeProtection_ : 0);
}

void MappedImage::mapRegions(const base::FileDescriptor& file) const {
  for (const Region& region : layout_.regions) {
    mapFixed(bias + region.pages.start, region.pages.size(), protectionOf(region),
             region.anonymous ? -1 : file.get(), region.fileOffset);
  }
  for (const AddressRange& range : layout_.zeroed) {
    std::memset(reinterpret_cast<void*>(bias + range.start), 0, range.size());
  }
}

// Code that reads the table through link_map::l_ld expects run-time addresses there, unless the
// table is read-only.
void MappedImage::addBiasToDynamicTable() const {
  const auto start = reinterpret_cast<std::uintptr_t>(dynamic.entries.data()) - bias;
  const auto holdsTable = [&](const Region& region) {
    return (region.protection & PROT_WRITE) &&
           region.pages.contains(start, dynamic.entries.size_bytes());
  };
  if (std::none_of(layout_.regions.begin(), layout_.regions.end(), holdsTable)) return;
  for (const Elf64_Dyn& entry : dynamic.entries) {
    if (takesBias(entry.d_tag) && entry.d_un.d_ptr != 0)
      const_cast<Elf64_Dyn&>(entry).d_un.d_ptr += bias;
  }
}

// Most libraries that ask for an executable stack do so by accident, because one of their assembly
// files lacks a note. Those work without it.
bool MappedImage::needsExecutableStack() const {
  const Elf64_Phdr* stack = findSegment(segments, PT_GNU_STACK);
  if (!stack || !(stack->p_flags & PF_X)) return false;
  return std::any_of(segments.begin(), segments.end(), [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R &&
           kArch.holdsTrampoline(
               {reinterpret_cast<const char*>(bias + segment.p_vaddr), segment.p_filesz});
  });
}

void MappedImage::createTlsModule() {
  const Elf64_Phdr* segment = findSegment(segments, PT_TLS);
  if (!segment) return;
  tls = std::make_unique<TlsModule>(TlsTemplate{
      view().table<std::byte>(segment->p_vaddr, segment->p_filesz, "TLS template"),
      std::max<std::size_t>(segment->p_memsz, 1), std::max<std::size_t>(segment->p_align, 1)});
}

void MappedImage::setCodeWritable(bool writable) const {
  for (const Region& region : layout_.regions) {
    if (region.protection & PROT_WRITE) continue;
    protect(bias + region.pages.start, region.pages.size(),
            writable ? PROT_READ | PROT_WRITE : protectionOf(region));
  }
}

void MappedImage::protectRelro() const {
  const AddressRange& relro = layout_.relro;
  if (relro.size() != 0) protect(bias + relro.start, relro.size(), PROT_READ);
}

void MappedImage::tellLeakSanitizer(void (*function)(const void*, std::size_t)) const {
  if (!function) return;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W) || segment.p_memsz == 0) continue;
    function(reinterpret_cast<void*>(bias + segment.p_vaddr), segment.p_memsz);
  }
}

}  // namespace pyplex::loader::detail
