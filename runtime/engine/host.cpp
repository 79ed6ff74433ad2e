#include "runtime/engine/host.h"

#include <pyplex/errors.h>

#include <atomic>
#include <cstdio>
#include <utility>

namespace pyplex::detail {

Host::Host(Logger logger) {
  if (logger) logger_ = std::make_shared<const Logger>(std::move(logger));
}

std::shared_ptr<const Host::Logger> Host::logger() const noexcept {
  // A forked child must not lock: a thread of the parent may have held the mutex at the fork. It
  // need not either, since nothing in a child changes the logger.
  if (inForkedChild()) return logger_;
  const std::lock_guard lock(mutex_);
  return logger_;
}

void Host::log(const LogRecord& record) noexcept {
  try {
    const Call call(*this);
    if (const auto send = call ? logger() : nullptr) return (*send)(record);
  } catch (...) {
    std::fputs("pyplex: the host's logger threw an exception, on the next record\n", stderr);
  }
  std::fprintf(stderr, "%s: %s\n", record.logger.c_str(), record.message.c_str());
}

PyplexRegionCounts Host::totalRegionCounts() noexcept {
  PyplexRegionCounts total{};
  for (RegionCounts& counts : regionCounts_) {
    total.compiled += std::atomic_ref(counts.compiled).load(std::memory_order_relaxed);
    total.eager += std::atomic_ref(counts.eager).load(std::memory_order_relaxed);
  }
  return total;
}

void Host::requireNoFork() const {
  if (!inForkedChild()) return;
  throw ShutdownError(
      "the manager belongs to the process that this one was forked from. Create it after the fork");
}

bool Host::close(Clock::time_point deadline) noexcept {
  gate_.close();
  const bool haveEnded = gate_.waitUntilEmpty(Call::depth == 0 ? deadline : Clock::time_point());
  // The functions may refer back to the manager's handles, and would then never be freed.
  registrations_.clear();
  std::shared_ptr<const Logger> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(logger_);
  return haveEnded;
}

}  // namespace pyplex::detail
