#include "runtime/unread_returns.h"

#include "runtime/core.h"

namespace pyplex::detail {

bool UnreadReturns::add(Entry& entry) {
  if (home_.wasLeft()) return true;
  const std::lock_guard lock(mutex_);
  if (!closed_) entries_.push_back(&entry);
  return !closed_;
}

void UnreadReturns::remove(Entry& entry) noexcept {
  if (home_.wasLeft()) return;
  const std::lock_guard lock(mutex_);
  std::erase(entries_, &entry);
}

void UnreadReturns::dropAll(Core& core) noexcept try {
  std::vector<Entry*> unread;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    unread.swap(entries_);
  }
  const Core::HostCall running(core);
  for (const Entry* entry : unread) delete entry;
} catch (const std::exception&) {
  return;
}

}  // namespace pyplex::detail
