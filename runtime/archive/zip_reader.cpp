#include "runtime/archive/zip_reader.h"

#include <algorithm>
#include <new>

#include "runtime/archive/format_error.h"

namespace pyplex::archive {
namespace {

/// An entry of the directory can be 47 bytes, and takes about 550 in libzip's tables and ours.
constexpr std::uint64_t kDirectoryGrowth = 12;

}  // namespace

void throwChecksumMismatch(const ZipEntry& entry) {
  throw FormatError("is corrupt: " + inQuotes(entry.path) +
                    " does not match its checksum (CRC-32)");
}

ZipReader::ZipReader(const Input& input, const MemoryBudget& budget)
    : input_(input), budget_(budget) {
  ErrorSlot error;
  zip_source_t* source = zip_source_function_create(&callback, this, &error);
  if (!source) throw std::bad_alloc();
  zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (!zip_) {
    zip_source_free(source);
    fail(&error, "its zip directory");
  }
}

std::vector<ZipEntry> ZipReader::entries() {
  std::vector<ZipEntry> result;
  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(zip_.get(), 0));
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(zip_.get(), index, ZIP_FL_ENC_RAW, &stat) != 0) {
      fail(zip_get_error(zip_.get()), "its zip directory");
    }
    // zip_stat_index may have guessed at the name's encoding, while torch takes the bytes.
    const char* name = zip_get_name(zip_.get(), index, ZIP_FL_ENC_RAW);
    std::string path = name ? name : "";
    if (stat.size == 0 && (path.ends_with('/') || path.ends_with('\\'))) continue;
    if (stat.encryption_method != ZIP_EM_NONE) {
      throw FormatError("is encrypted: unpack it with its password, and load the folder");
    }
    result.push_back({index, std::move(path), stat.size, stat.comp_size, stat.crc,
                      stat.comp_method == ZIP_CM_STORE});
  }
  return result;
}

std::uint64_t ZipReader::dataOffset(const ZipEntry& entry) {
  // libzip has no call for this. So read the member's first byte, and see where that read ended.
  const File file = open(entry, ZIP_FL_COMPRESSED);
  char first = 0;
  if (zip_fread(file.get(), &first, 1) != 1) {
    fail(zip_file_get_error(file.get()), inQuotes(entry.path));
  }
  return position_ - 1;
}

void ZipReader::unpack(const ZipEntry& entry, const std::function<void(std::string_view)>& sink) {
  const File file = open(entry, 0);
  std::string block(std::min<std::uint64_t>(kBlockSize - 1, entry.size) + 1, '\0');
  std::uint64_t left = entry.size;
  while (true) {
    const zip_int64_t count = zip_fread(file.get(), block.data(), block.size());
    if (count < 0) {
      zip_error_t* error = zip_file_get_error(file.get());
      if (zip_error_code_zip(error) != ZIP_ER_CRC) fail(error, inQuotes(entry.path));
      if (entry.hasChecksum()) throwChecksumMismatch(entry);
    }
    if (count <= 0 && left == 0) return;
    if (count <= 0 || static_cast<std::uint64_t>(count) > left) {
      throw FormatError("is corrupt: " + inQuotes(entry.path) +
                        " does not have the size it claims");
    }
    left -= count;
    sink({block.data(), static_cast<std::size_t>(count)});
  }
}

ZipReader::File ZipReader::open(const ZipEntry& entry, zip_flags_t flags) {
  File file(zip_fopen_index(zip_.get(), entry.index, flags), &zip_fclose);
  if (!file) fail(zip_get_error(zip_.get()), inQuotes(entry.path));
  return file;
}

void ZipReader::fail(zip_error_t* error, const std::string& part) const {
  if (inputFailure_) std::rethrow_exception(inputFailure_);
  switch (zip_error_code_zip(error)) {
    case ZIP_ER_MEMORY:
      throw std::bad_alloc();
    case ZIP_ER_NOZIP:
      throw FormatError(
          "is truncated or corrupt: it starts as a zip file, but does not end as one");
    case ZIP_ER_COMPNOTSUPP:
      throw FormatError("compresses " + part + " by a method that libzip lacks: use deflate");
    default:
      throw FormatError("is corrupt: " + part + " cannot be read: " + zip_error_strerror(error));
  }
}

zip_int64_t ZipReader::callback(void* self, void* data, zip_uint64_t size,
                                zip_source_cmd_t command) noexcept {
  auto& reader = *static_cast<ZipReader*>(self);
  try {
    return reader.serve(data, size, command);
  } catch (...) {
    reader.inputFailure_ = std::current_exception();
    zip_error_set(&reader.sourceError_, ZIP_ER_READ, 0);
    return -1;
  }
}

zip_int64_t ZipReader::serve(void* data, zip_uint64_t size, zip_source_cmd_t command) {
  switch (command) {
    case ZIP_SOURCE_READ: {
      const std::uint64_t count = std::min<std::uint64_t>(size, input_.size() - position_);
      // Until the file is open, libzip reads the directory, once for each end record that it finds.
      if (!zip_) budget_.check((directoryBytes_ += count) * kDirectoryGrowth);
      input_.read(position_, static_cast<char*>(data), count);
      position_ += count;
      return static_cast<zip_int64_t>(count);
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t target =
          zip_source_seek_compute_offset(position_, input_.size(), data, size, &sourceError_);
      if (target < 0) return -1;
      position_ = target;
      return 0;
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(position_);
    case ZIP_SOURCE_STAT: {
      auto* stat = static_cast<zip_stat_t*>(data);
      stat->size = input_.size();
      stat->valid |= ZIP_STAT_SIZE;
      return sizeof *stat;
    }
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&sourceError_, data, size);
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
    case ZIP_SOURCE_CLOSE:
    case ZIP_SOURCE_FREE:
      return 0;
    default:
      zip_error_set(&sourceError_, ZIP_ER_OPNOTSUPP, 0);
      return -1;
  }
}

}  // namespace pyplex::archive
