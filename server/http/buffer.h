#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace pyplex::server {

/// A request's body. Binary tensors use its memory with no copy, so the offset at which they begin
/// is aligned for every element type.
class Buffer {
 public:
  static constexpr std::size_t kAlignment = 64;

  explicit Buffer(std::size_t alignedOffset = 0) noexcept : alignedOffset_(alignedOffset) {}
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;

  char* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }
  std::string_view view() const noexcept { return {data_, size_}; }
  /// Keeps data() alive.
  std::shared_ptr<void> owner() const noexcept { return memory_; }

  /// Makes room for `count` more bytes, and returns where they go. Untouched room costs no memory.
  char* prepare(std::size_t count);
  /// Adds the first `count` bytes of that room to the contents.
  void commit(std::size_t count) noexcept { size_ += count; }
  void append(std::string_view bytes);

 private:
  std::shared_ptr<char[]> memory_;
  char* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  std::size_t alignedOffset_;
};

}  // namespace pyplex::server
