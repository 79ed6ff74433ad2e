// Room in static TLS, which only glibc can hand out and fill in every thread. We generate a tiny
// library with a copy of the variables and one initial-exec relocation, and let glibc load it. The
// relocated word is then the variables' distance from the thread pointer.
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
  /// Has glibc move a variable of a process-wide library into static TLS.
  static StaticBlock locate(const std::string& library, const std::string& symbol);

  /// From the thread pointer to the block or the variable.
  std::intptr_t offset() const { return offset_; }

  /// Leaves the dlclose to the next reserve or locate. It takes glibc's load lock, whose holder may
  /// be waiting for this thread, as a plug-in's destructor waits for its interpreters.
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
