// How an engine starts and ends.

#include <pyplex/errors.h>

#include <array>
#include <utility>

#include "loader/crash_hook.h"
#include "loader/thread_hook.h"
#include "runtime/engine/cuda_captures.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/marshal.h"
#include "runtime/python/bridge.h"

namespace pyplex::detail {
namespace {

// The numbers of Python's logging levels, in the order of LogLevel.
constexpr std::array<std::int64_t, 4> kPythonLevels{10, 20, 30, 40};

HostFunction logForwarder(Host& host, std::size_t index) {
  return [&host, index](const Args& args, const Kwargs&) {
    std::size_t level = kPythonLevels.size() - 1;
    while (level > 0 && args.at(0).toInt() < kPythonLevels[level]) --level;
    host.log({static_cast<LogLevel>(level), index, args.at(1).toString(), args.at(2).toString()});
    return Value();
  };
}

}  // namespace

Engine::Engine(std::shared_ptr<const EngineConfig> config, std::shared_ptr<Host> host,
               std::size_t index)
    : config_(std::move(config)),
      host_(std::move(host)),
      index_(index),
      modes_(static_cast<int>(options().computeThreads)),
      // Freeing a HostRef runs the host's code, so they leak if the manager has gone by then.
      onMemoryReleased_([owner = host_, refs = hostRefs_] {
        if (const Host::Call call(*owner); call) refs->releaseAll();
      }) {}

void Engine::start(std::vector<std::string> environment) {
  loadPython(std::move(environment));
  configurePython();
}

void Engine::loadPython(std::vector<std::string> environment) {
  const PythonInstall& python = config_->python;
  loader::NamespaceOptions wanted;
  wanted.executable = python.baseExecutable;
  wanted.environment = std::move(environment);
  wanted.sharedLibraries = options().sharedLibraries;
  wanted.installSignalHandlers = options().installSignalHandlers;
  wanted.privateHeap = options().privateHeap;
  // The namespace outlives this object, and a thread that Python started may still load into it.
  wanted.onSharedLibrary = [weak = weak_from_this()](const loader::Library& library) {
    if (const auto self = weak.lock()) self->modes_.noteLibrary(library);
  };
  namespace_ = std::make_unique<loader::Namespace>(std::move(wanted));
  guardCaptures(*namespace_);
  if (options().crashes.contain) containCrashes();
  loader::detail::onMemoryStaying(*namespace_, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->reportKeptMemory();
  });

  const ThreadModes::Scope modes(modes_);
  namespace_->load(python.library, loader::Scope::Global);
  const PyplexBridge& bridge = loadBridge(*namespace_, config_->bridgePath);
  stackSource_.attach(index_, bridge);
  ResultDecoder decoder(*this);
  bridge.countRegionsIn(&host_->regionCounts(index_));
  bridge.start(python.executable.c_str(), options().privateHeap, decoder.receiver());
  decoder.take();
  bridge_ = &bridge;
}

void Engine::configurePython() {
  const auto run = [this](std::string_view function, const Args& args) {
    call({.method = function, .wantObject = true}, ArgumentEncoder(*this).addAll(args, {}),
         Entry::TopLevel);
  };
  if (!options().installSignalHandlers) run("protect_host", {});
  run("prepend_path", {options().pythonPath});
  if (host_->hasLogger()) {
    const Value level = kPythonLevels.at(static_cast<std::size_t>(options().logLevel));
    call({.method = "forward_logs"},
         ArgumentEncoder(*this).addFunction(logForwarder(*host_, index_)).add(level),
         Entry::TopLevel);
  }
  for (const std::string& path : options().operatorLibraries) run("load_operators", {path});
  for (const std::string& module : options().imports) run("import_at_start", {module});
}

void Engine::finalize() noexcept {
  entries_.waitUntilEmpty();
  if (hasCrashed()) return;
  dropReplicas();
  releaseQueue_.close();
  if (bridge_ != nullptr) {
    void* unused = nullptr;
    const int token = bridge_->enter(&unused);
    flushWithGil();
    bridge_->leave(token);
    // A host thread that ended now, with a Python object in torch's thread-local state, would ask
    // for the GIL, and Python would park it for good.
    loader::detail::runWithHostDestructorsPaused(*namespace_, bridge_->finalize);
  }
  if (namespace_ && !loader::detail::stopContainingCrashes(*namespace_)) return;
  // The libraries' destructors cannot run yet: tensors that the host still holds, and threads that
  // Python has not ended, may need what they destroy.
  if (bridge_ != nullptr) loader::detail::finalizeBeforeRelease(*namespace_);
  stackSource_.detach();
  hostRefs_->dropAfterFinalizing();
  releaseMemory(MemoryUser::Result);
  releaseMemory(MemoryUser::Other);
}

std::optional<KeptMemory> Engine::keptMemory() const {
  std::optional<std::string> reason;
  if (namespace_) reason = loader::detail::whyMemoryStays(*namespace_);
  if (!reason) return std::nullopt;
  if (reason->empty()) {
    reason = memoryUsers_.load() != 0 ? "the host still holds a tensor that it returned"
                                      : "it is being released";
  }
  return KeptMemory{index_, heapBytes(), std::move(*reason)};
}

void Engine::reportKeptMemory() const noexcept {
  // It matters only to a process that goes on, so without a logger it is not printed.
  const Host::Call call(*host_);
  if (!call || !host_->hasLogger() || !options().privateHeap) return;
  catchAll([this] {
    const KeptMemory kept = keptMemory().value();
    host_->log(
        {LogLevel::Info, index_, "pyplex",
         "interpreter " + std::to_string(index_) + " has ended, but keeps its libraries and " +
             std::to_string(kept.heapBytes >> 20U) + " MiB of heap, because " + kept.reason});
  });
}

void Engine::retainMemory(MemoryUser user) {
  const auto step = static_cast<std::uint64_t>(user);
  std::uint64_t users = memoryUsers_.load(std::memory_order_relaxed);
  do {
    if (users == 0) throwShutdown();
  } while (!memoryUsers_.compare_exchange_weak(users, users + step, std::memory_order_relaxed));
}

void Engine::releaseMemory(MemoryUser user) noexcept {
  const auto step = static_cast<std::uint64_t>(user);
  const std::uint64_t left = memoryUsers_.fetch_sub(step, std::memory_order_acq_rel) - step;
  if (left == 0 && namespace_) {
    namespace_->release(std::move(onMemoryReleased_));
  } else if (user == MemoryUser::Result && left < step && hasCrashed()) {
    loader::detail::discardAfterCrash(*namespace_);
  }
}

}  // namespace pyplex::detail
