#include "server/repository/isolation.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// A load that is past its deadline may add to it at any time.
class SideEffects {
 public:
  void add(const std::string& effect) {
    const std::lock_guard lock(mutex_);
    text_ += (text_.empty() ? "it " : ", and it ") + effect;
  }
  std::string text() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }

 private:
  mutable std::mutex mutex_;
  std::string text_;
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

}  // namespace

PoolUse loadInSuitablePool(InterpreterPools& pools, const std::string& name,
                           const ModelConfig& config, const PrepareLoad& prepare) {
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
    if (const std::string reason = effects->text(); !reason.empty()) {
      keepApart(pools, name, reason);
      if (!pools.claim(*shared)) {
        shared->manager().replace(session.interpreter().index());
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
