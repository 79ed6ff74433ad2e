#include "loader/elf/headers.h"

#include <cstring>

#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

// No process has more address space, and sums of a few such values cannot overflow.
constexpr std::uint64_t kAddressLimit = std::uint64_t{1} << 56;
constexpr std::uint32_t kPropertySegment = 0x6474e553;
constexpr std::uint32_t kPropertyNote = 5;

std::string machineName(std::uint16_t machine) {
  constexpr std::pair<int, const char*> kNames[] = {
      {EM_X86_64, "x86-64"}, {EM_AARCH64, "aarch64"}, {EM_386, "x86"},    {EM_ARM, "arm"},
      {EM_PPC64, "ppc64"},   {EM_S390, "s390"},       {EM_RISCV, "riscv"}};
  for (const auto& [number, name] : kNames) {
    if (number == machine) return name;
  }
  return "ELF machine " + std::to_string(machine);
}

void checkArchitecture(const Elf64_Ehdr& header, std::uint16_t machine) {
  const bool bigEndian = header.e_ident[EI_DATA] == ELFDATA2MSB;
  const bool narrow = header.e_ident[EI_CLASS] == ELFCLASS32;
  const std::uint16_t actual = bigEndian ? __builtin_bswap16(header.e_machine) : header.e_machine;
  if (!bigEndian && !narrow && actual == machine) return;
  throw ArchitectureError(concat("it is built for ", narrow ? "32-bit " : "",
                                 bigEndian ? "big-endian " : "", machineName(actual),
                                 ", and this process is ", machineName(machine)));
}

void checkSizes(const Elf64_Phdr& segment) {
  if (segment.p_filesz > segment.p_memsz || segment.p_align > kAddressLimit ||
      !AddressRange{0, kAddressLimit}.contains(segment.p_vaddr, segment.p_memsz)) {
    throwDamaged("a segment has an impossible size");
  }
  if (segment.p_align & (segment.p_align - 1)) {
    throwDamaged("a segment's alignment is not a power of two");
  }
}

}  // namespace

Elf64_Ehdr parseElfHeader(Bytes start, std::uint64_t fileSize, std::uint16_t machine) {
  if (start.empty()) throwFileError("it is empty");
  if (start.size() < SELFMAG || std::memcmp(start.data(), ELFMAG, SELFMAG) != 0) {
    throwFileError("it is not an ELF file");
  }
  Elf64_Ehdr header;
  if (start.size() < sizeof header) throwFileError("it is truncated");
  std::memcpy(&header, start.data(), sizeof header);
  checkArchitecture(header, machine);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
      header.e_ident[EI_VERSION] != EV_CURRENT) {
    throwDamaged("its ELF header has an unknown format");
  }
  if (header.e_type != ET_DYN && header.e_type != ET_EXEC) {
    throwFileError("it is neither a shared library nor a program");
  }
  if (header.e_phentsize != sizeof(Elf64_Phdr)) throwDamaged("its program headers have a bad size");
  if (!AddressRange{0, fileSize}.contains(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr))) {
    throwFileError("it is truncated");
  }
  return header;
}

Segments parseSegments(Bytes table, std::uint64_t fileSize) {
  Segments segments(table.size() / sizeof(Elf64_Phdr));
  if (segments.empty()) throwDamaged("it has no program headers");
  std::memcpy(segments.data(), table.data(), segments.size() * sizeof(Elf64_Phdr));
  const AddressRange file = {0, fileSize};
  std::uint64_t end = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_TLS || segment.p_type == PT_LOAD) checkSizes(segment);
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0) continue;
    if (segment.p_filesz != 0 && !file.contains(segment.p_offset, segment.p_filesz)) {
      throwFileError("it is truncated");
    }
    if (segment.p_vaddr < end) throwDamaged("its segments overlap or are out of order");
    end = segment.p_vaddr + segment.p_memsz;
  }
  if (end == 0) throwDamaged("it has no loadable segment");
  return segments;
}

Segments parseSegmentsOfFile(Bytes file, std::uint16_t machine) {
  const Elf64_Ehdr header = parseElfHeader(file, file.size(), machine);
  return parseSegments(file.subspan(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)),
                       file.size());
}

const Elf64_Phdr* findSegment(std::span<const Elf64_Phdr> segments, std::uint32_t type) {
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == type) return &segment;
  }
  return nullptr;
}

Bytes ImageView::locate(std::uint64_t address, std::uint64_t size, std::size_t alignment,
                        const char* what) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_R)) continue;
    const std::uint64_t offset = address - segment.p_vaddr;
    if (offset >= segment.p_filesz || size > segment.p_filesz - offset) continue;
    const std::uintptr_t start = base_ + (isFile_ ? segment.p_offset + offset : address);
    if (start % alignment != 0) throwDamaged(concat("its ", what, " is misaligned"));
    return {reinterpret_cast<const std::byte*>(start), segment.p_filesz - offset};
  }
  throwDamaged(concat("its ", what, " lies outside its segments"));
}

std::uint32_t gnuProperty(const ImageView& image, std::uint32_t type) {
  const Elf64_Phdr* segment = findSegment(image.segments(), kPropertySegment);
  if (!segment) return 0;
  // Three words of header and the name "GNU", then (type, size, data) padded to 8 bytes each.
  const auto words = image.table<std::uint32_t>(segment->p_vaddr, segment->p_filesz, "GNU note");
  if (words.size() < 4 || words[0] != 4 || words[2] != kPropertyNote) return 0;
  for (std::size_t i = 4; i + 2 < words.size(); i += 2 + alignUp(words[i + 1], 8) / 4) {
    if (words[i] == type && words[i + 1] == 4) return words[i + 2];
  }
  return 0;
}

}  // namespace pyplex::loader::detail
