#include "runtime/engine/host_refs.h"

#include <utility>
#include <vector>

namespace pyplex::detail {

HostRef::HostRef(HostRefs& list, std::shared_ptr<void> untilFinalized) noexcept
    : list_(list), link_(&list.first_) {
  std::unique_lock lock(list.mutex_, std::defer_lock);
  if (!list.fork_.inForkedChild()) {
    lock.lock();
    next_ = std::exchange(list.first_, this);
    if (next_ != nullptr) next_->link_ = &next_;
  }
  isLate_ = list.isFinalized_;
  if (!isLate_) untilFinalized_ = std::move(untilFinalized);
}

HostRef::~HostRef() {
  if (list_.fork_.inForkedChild()) return;
  const std::lock_guard lock(list_.mutex_);
  *link_ = next_;
  if (next_ != nullptr) next_->link_ = link_;
}

void HostRefs::dropAfterFinalizing() noexcept {
  // Destroyed after the lock is released, since a part may own other HostRefs.
  std::vector<std::shared_ptr<void>> dropped;
  const std::lock_guard lock(mutex_);
  isFinalized_ = true;
  try {
    for (HostRef* ref = first_; ref != nullptr; ref = ref->next_) {
      if (ref->untilFinalized_) dropped.push_back(std::move(ref->untilFinalized_));
    }
  } catch (const std::bad_alloc&) {
    // The interpreter's memory then stays, which is safe.
    return;
  }
}

void HostRefs::releaseAll() noexcept {
  while (!fork_.inForkedChild()) {
    std::unique_lock lock(mutex_);
    const HostRef* ref = first_;
    lock.unlock();
    if (ref == nullptr) return;
    delete ref;
  }
}

}  // namespace pyplex::detail
