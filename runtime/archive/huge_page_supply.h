// With huge pages, a model's weights load much faster, and inference reads them a little faster.
// Most systems give a memory file none by themselves. From Linux 6.1, a program can ask for each
// one with MADV_COLLAPSE.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace pyplex::archive {

/// Gives an empty memory file its huge pages as it is filled, so nothing is copied twice and no
/// memory is taken early. Where it cannot, the file gets small ones. Any thread may use it.
class HugePageSupply {
 public:
  HugePageSupply(int fd, std::uint64_t fileSize);

  /// Must come before every write to the file.
  void prepare(std::uint64_t offset, std::uint64_t size);

 private:
  void addPage(std::uint64_t offset) noexcept;

  const int fd_;
  /// One for each huge page that lies wholly within the file.
  std::vector<std::once_flag> pages_;
  /// Once the kernel has none to give, each further request would make it search again.
  std::atomic<bool> hasFailed_{false};
};

}  // namespace pyplex::archive
