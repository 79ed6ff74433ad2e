#include "runtime/engine/stack_source.h"

#include <atomic>
#include <thread>
#include <utility>

namespace pyplex::detail {

/// Never freed, since a signal handler may be reading it. One that is not taken is used again.
struct StackSource::Entry {
  std::atomic<bool> taken{true};
  std::size_t interpreter = 0;
  std::atomic<const PyplexBridge*> bridge{nullptr};
  Entry* next = nullptr;
};

namespace {

std::atomic<StackSource::Entry*> newest{nullptr};
std::atomic<bool> isVisited{false};

}  // namespace

void StackSource::attach(std::size_t interpreter, const PyplexBridge& bridge) {
  entry_ = newest.load();
  while (entry_ != nullptr && entry_->taken.exchange(true)) entry_ = entry_->next;
  if (entry_ == nullptr) {
    entry_ = new Entry;
    while (!newest.compare_exchange_weak(entry_->next, entry_)) {
    }
  }
  entry_->interpreter = interpreter;
  entry_->bridge.store(&bridge);
}

void StackSource::detach() noexcept {
  if (entry_ == nullptr) return;
  entry_->bridge.store(nullptr);
  while (isVisited.load()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::exchange(entry_, nullptr)->taken.store(false);
}

void StackSource::forEach(Visitor visit, void* context) noexcept {
  isVisited.store(true);
  for (const Entry* entry = newest.load(); entry != nullptr; entry = entry->next) {
    if (const PyplexBridge* bridge = entry->bridge.load()) {
      visit(context, entry->interpreter, *bridge);
    }
  }
}

void StackSource::endVisit() noexcept { isVisited.store(false); }

}  // namespace pyplex::detail
