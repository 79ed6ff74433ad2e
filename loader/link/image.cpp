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
  mapRegions(file);
  dynamic = parseDynamicTable(view());
  if (dynamic.isProgram) throwFileError("it is a program, not a shared library");
  if (dynamic.noOpen) throwFileError("it was linked with -z nodlopen");
  if (kArch.featureProperty != 0) {
    codeProtection_ = kArch.codeProtection(gnuProperty(view(), kArch.featureProperty));
    if (codeProtection_ != 0) setCodeWritable(false);
  }
  createTlsModule();
  tellLeakSanitizer(__lsan_register_root_region);
}

MappedImage::~MappedImage() { tellLeakSanitizer(__lsan_unregister_root_region); }

void MappedImage::mapRegions(const base::FileDescriptor& file) {
  const AddressRange pages = layout_.extent();
  mapping_ = Mapping::anonymous(pages.size(), PROT_NONE, layout_.alignment, pages.start);
  bias = mapping_.start() - pages.start;
  extent = {mapping_.start(), mapping_.start() + pages.size()};
  for (const Region& region : layout_.regions) {
    const int flags = MAP_PRIVATE | MAP_FIXED | (region.anonymous ? MAP_ANONYMOUS : 0);
    if (mmap(reinterpret_cast<void*>(bias + region.pages.start), region.pages.size(),
             region.protection, flags, region.anonymous ? -1 : file.get(),
             static_cast<off_t>(region.fileOffset)) == MAP_FAILED) {
      throwSystemError("cannot map it (see vm.max_map_count, and noexec mounts)");
    }
  }
  for (const AddressRange& range : layout_.zeroed) {
    std::memset(reinterpret_cast<void*>(bias + range.start), 0, range.size());
  }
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
    const int usual = region.protection | (region.protection & PROT_EXEC ? codeProtection_ : 0);
    protect(bias + region.pages.start, region.pages.size(),
            writable ? PROT_READ | PROT_WRITE : usual);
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
