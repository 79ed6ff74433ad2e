// libzip, reading from an Input.
#pragma once

#include <zip.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/archive/files.h"
#include "runtime/archive/memory_budget.h"

namespace pyplex::archive {

/// What the zip file's directory says about a member.
struct ZipEntry {
  std::uint64_t index = 0;
  std::string path;
  std::uint64_t size = 0;
  std::uint64_t packedSize = 0;
  std::uint32_t crc = 0;
  bool isStored = false;

  /// With checksums turned off, torch writes zeros in their place.
  bool hasChecksum() const noexcept { return crc != 0; }
};

/// Throws the FormatError for a member whose bytes are not the ones that were saved.
[[noreturn]] void throwChecksumMismatch(const ZipEntry& entry);

/// One thread at a time may use it. Its functions throw FormatError.
class ZipReader {
 public:
  /// Reads the directory, as far as `budget` has room for it.
  ZipReader(const Input& input, const MemoryBudget& budget);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  /// Its files, without its folders.
  std::vector<ZipEntry> entries();

  /// Where a member's packed bytes start in the input. The member must have some.
  std::uint64_t dataOffset(const ZipEntry& entry);

  /// Decompresses and checks a member. `sink` gets its blocks in order, at most entry.size bytes.
  void unpack(const ZipEntry& entry, const std::function<void(std::string_view)>& sink);

  /// Where the last read from the input ended.
  std::uint64_t position() const noexcept { return position_; }

 private:
  using File = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

  struct ErrorSlot : zip_error_t {
    ErrorSlot() noexcept : zip_error_t{} { zip_error_init(this); }
    ErrorSlot(const ErrorSlot&) = delete;
    ~ErrorSlot() { zip_error_fini(this); }
  };

  static zip_int64_t callback(void* self, void* data, zip_uint64_t size,
                              zip_source_cmd_t command) noexcept;
  zip_int64_t serve(void* data, zip_uint64_t size, zip_source_cmd_t command);
  File open(const ZipEntry& entry, zip_flags_t flags);
  [[noreturn]] void fail(zip_error_t* error, const std::string& part) const;

  Input input_;
  MemoryBudget budget_;
  std::uint64_t directoryBytes_ = 0;
  std::uint64_t position_ = 0;
  ErrorSlot sourceError_;
  /// What reading the input threw, which must not unwind through libzip.
  std::exception_ptr inputFailure_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, &zip_discard};
};

}  // namespace pyplex::archive
