// Initial-exec code expects its variables at a fixed distance from the thread pointer, and only
// glibc can hand out such room and fill it in every thread. So we generate a tiny library that
// holds a copy of the variables and one relocation, let glibc load it, and read the distance from
// there.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "loader/support/mapping.h"

namespace pyplex::loader::detail {

/// What a new thread's block starts as: the image, then zeros up to the size.
struct TlsTemplate {
  Bytes image;
  std::size_t size = 0;
  std::size_t alignment = 1;
};

/// Owns one generated library. Both factories throw FileError.
class StaticBlock {
 public:
  static StaticBlock reserve(const TlsTemplate& contents);
  /// Has glibc fix the place of a variable in a library that it has loaded itself.
  static StaticBlock locate(const std::string& library, const std::string& symbol);

  /// From the thread pointer to the block or the variable.
  std::intptr_t offset() const { return offset_; }

  /// Leaves the library for the next factory to close. Closing takes glibc's load lock, whose
  /// holder may be waiting for this thread, as a plug-in's destructor waits for its interpreters.
  void closeLater() noexcept;

 private:
  struct Closer {
    void operator()(void* handle) const;
  };
  struct Opened {
    std::uint64_t serial;
    std::unique_ptr<void, Closer> handle;
  };
  static void closeDeferred();
  explicit StaticBlock(const std::string& file);

  /// One item, which can move to another list without an allocation.
  std::list<Opened> library_ = std::list<Opened>(1);
  std::intptr_t offset_;
};

}  // namespace pyplex::loader::detail
