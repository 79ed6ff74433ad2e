#include "runtime/engine/release_queue.h"

#include <algorithm>

namespace pyplex::detail {

bool ReleaseQueue::add(PyplexGarbage item) noexcept try {
  if (fork_.inForkedChild()) return false;
  const std::lock_guard lock(mutex_);
  if (isClosed_) return false;
  items_.push_back(item);
  return isEmpty_.exchange(false);
} catch (const std::bad_alloc&) {
  return false;
}

bool ReleaseQueue::flush(const PyplexBridge& bridge) noexcept {
  constexpr std::size_t kMaxSpareRoom = 4096;
  if (isEmpty_.load(std::memory_order_relaxed) || fork_.inForkedChild()) return false;
  std::vector<PyplexGarbage> batch;
  {
    const std::lock_guard lock(mutex_);
    batch.swap(items_);
    isEmpty_.store(true, std::memory_order_relaxed);
    flushes_.store(flushes() + 1, std::memory_order_relaxed);
  }
  bridge.release(batch.data(), batch.size());
  const bool hadReplica = std::any_of(batch.begin(), batch.end(), [](PyplexGarbage item) {
    return item.kind == PyplexGarbageKind::Replica;
  });
  // Reusing the vector's capacity means that add() seldom allocates, and so seldom risks a leak.
  batch.clear();
  const std::lock_guard lock(mutex_);
  if (items_.empty() && batch.capacity() <= kMaxSpareRoom) items_.swap(batch);
  return hadReplica;
}

void ReleaseQueue::close() noexcept {
  const std::lock_guard lock(mutex_);
  isClosed_ = true;
  // A replica asks for a collection of cycles, and finalising does one anyway.
  for (PyplexGarbage& item : items_) {
    if (item.kind == PyplexGarbageKind::Replica) item.kind = PyplexGarbageKind::Object;
  }
}

}  // namespace pyplex::detail
