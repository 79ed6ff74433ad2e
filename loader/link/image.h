#pragma once

#include <memory>

#include "loader/elf/dynamic_table.h"
#include "loader/elf/layout.h"
#include "loader/tls/module.h"

namespace pyplex::loader::detail {

/// An ELF object in memory, whoever mapped it.
struct Image {
  ImageView view() const { return ImageView::ofMemory(bias, segments); }

  /// Null if it has no such segment.
  void* segmentAddress(std::uint32_t type) const;

  /// Where one of its symbols is, other than a thread-local one. Runs an IFUNC's resolver.
  std::uintptr_t addressOf(const Elf64_Sym& symbol) const;

  std::uintptr_t bias = 0;
  AddressRange extent;  // at run time
  Segments segments;
  DynamicTable dynamic;
  std::unique_ptr<TlsModule> tls;
};

/// A private copy of a library, mapped straight from its file. The descriptor is not kept.
class MappedImage : public Image {
 public:
  /// Throws FileError.
  MappedImage(const base::FileDescriptor& file, std::uint64_t fileSize);
  MappedImage(const MappedImage&) = delete;
  ~MappedImage();

  /// For text relocations. Code is not executable while it is writable.
  void setCodeWritable(bool writable) const;
  void protectRelro() const;
  /// Whether it runs code on the stack.
  bool needsExecutableStack() const;

 private:
  int protectionOf(const Region& region) const;
  void mapRegions(const base::FileDescriptor& file) const;
  void addBiasToDynamicTable() const;
  void createTlsModule();
  void tellLeakSanitizer(void (*function)(const void*, std::size_t)) const;

  Layout layout_;
  Mapping mapping_;
  int codeProtection_ = 0;
};

}  // namespace pyplex::loader::detail
