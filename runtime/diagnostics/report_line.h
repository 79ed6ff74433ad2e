// Formats a crash report's lines, with no allocation, lock or stdio.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace pyplex::detail {

struct Hex {
  std::uintptr_t value;
};

/// Text of a bounded length, always followed by a zero byte. What does not fit is left out.
template <std::size_t kCapacity>
class FixedText {
 public:
  template <typename... Parts>
  explicit FixedText(const Parts&... parts) noexcept {
    (append(parts), ...);
  }

  const char* data() const noexcept { return text_; }
  std::size_t size() const noexcept { return size_; }

 private:
  void append(std::string_view text) noexcept {
    size_ += text.copy(text_ + size_, kCapacity - size_);
  }
  void append(std::int64_t number) noexcept { appendDigits(number, 10); }
  void append(Hex number) noexcept {
    append("0x");
    appendDigits(number.value, 16);
  }
  template <typename Number>
  void appendDigits(Number number, int base) noexcept {
    char digits[24];
    append(std::string_view(digits, std::to_chars(digits, std::end(digits), number, base).ptr));
  }

  char text_[kCapacity + 1] = {};
  std::size_t size_ = 0;
};

/// Writes a line at once, so that other threads' output does not split it.
template <typename... Parts>
void reportLine(int fd, const Parts&... parts) noexcept {
  constexpr std::size_t kMaxLength = 1000;
  const FixedText<kMaxLength + 1> line(FixedText<kMaxLength>(parts...).data(), "\n");
  for (std::size_t done = 0; done < line.size();) {
    const ssize_t written = write(fd, line.data() + done, line.size() - done);
    if (written > 0) {
      done += static_cast<std::size_t>(written);
    } else if (errno != EINTR) {
      return;
    }
  }
}

}  // namespace pyplex::detail
