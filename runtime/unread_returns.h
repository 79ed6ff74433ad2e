// What host functions have returned, until Python has read it. A daemon thread that is finalised on
// its way back never does, and its result would keep the interpreter's memory for good.
#pragma once

#include <mutex>
#include <vector>

#include "runtime/host_process.h"

namespace pyplex::detail {

class Core;

/// Any thread may call it.
class UnreadReturns {
 public:
  /// A base for objects that are made with `new`.
  struct Entry {
    virtual ~Entry() = default;
  };

  /// False after dropAll, when nothing will read it.
  bool add(Entry& entry);
  void remove(Entry& entry) noexcept;
  /// For after finalising. That runs the host's code, so they leak if the manager has gone.
  void dropAll(Core& core) noexcept;

 private:
  /// A forked child leaves the list alone, since the lock's holder may not be there.
  const HomeProcess home_{};
  std::mutex mutex_;
  std::vector<Entry*> entries_;
  bool closed_ = false;
};

}  // namespace pyplex::detail
