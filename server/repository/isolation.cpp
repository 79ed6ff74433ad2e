#include "server/repository/isolation.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// Those of one load, which may go on after its deadline.
class SideEffects {
 public:
  void add(const std::string& effect) {
    std::unique_lock lock(mutex_);
    text_ += (text_.empty() ? "it " : ", and it ") + effect;
    const auto onLate = std::exchange(onLate_, nullptr);
    const std::string text = text_;
    lock.unlock();
    if (onLate) onLate(text);
  }

  /// If there is none yet, `onLate` gets the first. It runs while the load still has its lease.
  std::string take(std::function<void(const std::string&)> onLate) {
    const std::lock_guard lock(mutex_);
    if (text_.empty()) onLate_ = std::move(onLate);
    return text_;
  }

 private:
  /// Guards the rest.
  std::mutex mutex_;
  std::string text_;
  std::function<void(const std::string&)> onLate_;
};

PoolUse loadIn(PoolUse pool, const PrepareLoad& prepare) {
  const auto load = prepare(pool->manager());
  const InterpreterSession session = pool->manager().acquire();
  load(nullptr);
  return pool;
}

/// Whether it sounds like code that may run only once in a process, and has run before.
bool soundsLikeRepeat(const std::exception_ptr& error) try {
  std::rethrow_exception(error);
} catch (const Error& cause) {
  const std::string text = cause.summary();
  const auto mentions = [&](const char* words) { return text.find(words) != text.npos; };
  return std::ranges::any_of(std::array{"lready", "uplicate", " once", " twice", "multiple times",
                                        "previously", "a single", "after parallel work"},
                             mentions);
} catch (const std::exception&) {
  return false;
}

void keepApart(InterpreterPools& pools, const std::string& name, const std::string& reason) {
  pools.keepApart(name);
  log(LogLevel::Info, "model_isolated", {{"model", name}, {"reason", reason}});
}

void replaceSpoiled(const InterpreterManager& manager, std::size_t index) try {
  manager.replace(index);
} catch (const StartError& error) {
  log(LogLevel::Error, "replacement_failed",
      {{"python", manager.options().python},
       {"error", error.what()},
       {"message", "a shared interpreter goes on with the side effects of a model's load"}});
  throw;
}

/// Empty if it has none.
std::string findSideEffects(InterpreterPools& pools, const ModelConfig& config,
                            const PrepareLoad& prepare) {
  const PoolUse trial = pools.startOwn(config.python, PoolUsers::OneTrial);
  const auto effects = std::make_shared<SideEffects>();
  prepare(trial->manager())([effects](const std::string& effect) { effects->add(effect); });
  return effects->take(nullptr);
}

}  // namespace

PoolUse loadInSuitablePool(InterpreterPools& pools, const std::string& name,
                           const ModelConfig& config, const PrepareLoad& prepare) {
  if (pools.haveSeveralSessions() && !config.isolate && !pools.isKeptApart(name)) {
    const std::string reason = findSideEffects(pools, config, prepare);
    if (!reason.empty()) keepApart(pools, name, reason);
  }
  if (config.isolate.value_or(pools.isKeptApart(name))) {
    return loadIn(pools.startOwn(config.python), prepare);
  }
  PoolUse shared = pools.getShared(config.python);
  if (config.isolate) return loadIn(shared, prepare);

  const auto effects = std::make_shared<SideEffects>();
  std::exception_ptr error;
  {
    const auto load = prepare(shared->manager());
    const InterpreterSession session = shared->manager().acquire();
    try {
      load([effects](const std::string& effect) { effects->add(effect); });
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    // A pool outlives its host functions, and so this one.
    const auto evict = [&pools, name, &manager = shared->manager(),
                        index = session.interpreter().index()](const std::string& reason) {
      keepApart(pools, name, reason);
      replaceSpoiled(manager, index);
    };
    if (const std::string reason = effects->take(evict); !reason.empty()) {
      if (pools.claim(*shared)) {
        keepApart(pools, name, reason);
      } else {
        evict(reason);
        shared = nullptr;
      }
    }
  }
  if (shared && !error) return shared;
  if (shared && !soundsLikeRepeat(error)) std::rethrow_exception(error);
  shared = nullptr;
  PoolUse own = loadIn(pools.startOwn(config.python), prepare);
  if (!pools.isKeptApart(name)) keepApart(pools, name, "it loads only in fresh interpreters");
  return own;
}

}  // namespace pyplex::server
