#include "server/http/buffer.h"

#include <algorithm>
#include <cstdint>

namespace pyplex::server {

char* Buffer::prepare(std::size_t count) {
  if (count <= capacity_ - size_) return data_ + size_;
  const std::size_t capacity = std::max(size_ + count, 2 * capacity_);
  std::shared_ptr<char[]> memory(new char[capacity + kAlignment]);
  const auto address = reinterpret_cast<std::uintptr_t>(memory.get());
  char* data = memory.get() + (-(address + alignedOffset_)) % kAlignment;
  std::copy_n(data_, size_, data);
  memory_ = std::move(memory);
  data_ = data;
  capacity_ = capacity;
  return data_ + size_;
}

void Buffer::append(std::string_view bytes) {
  std::copy(bytes.begin(), bytes.end(), prepare(bytes.size()));
  commit(bytes.size());
}

}  // namespace pyplex::server
