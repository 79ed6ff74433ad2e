// How an interpreter starts and ends.

#include <pthread.h>
#include <pyplex/errors.h>

#include <array>
#include <utility>

#include "loader/thread_hook.h"
#include "runtime/core.h"
#include "runtime/cpus.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/message.h"

namespace pyplex::detail {
namespace {

// The numbers of Python's logging levels, in the order of LogLevel.
constexpr std::array<std::int64_t, 4> kPythonLevels{10, 20, 30, 40};

HostFunction logForwarder(Instance& instance) {
  return [&instance](const Args& args, const Kwargs&) {
    std::size_t level = kPythonLevels.size() - 1;
    while (level > 0 && args.at(0).toInt() < kPythonLevels[level]) --level;
    instance.core().log({static_cast<LogLevel>(level), instance.index(), args.at(1).toString(),
                         args.at(2).toString()});
    return Value();
  };
}

/// Ending a loan runs the host's code, which may be gone once the manager is. Then they leak.
std::function<void()> loanCaller(std::weak_ptr<Core> weak, std::shared_ptr<Loans> loans) {
  return [weak = std::move(weak), loans = std::move(loans)] {
    const std::shared_ptr<Core> core = weak.lock();
    if (!core) return;
    try {
      const Core::HostCall running(*core);
      loans->callIn();
    } catch (const std::exception&) {
      return;
    }
  };
}

}  // namespace

Instance::Instance(std::shared_ptr<Core> core, Slot& slot)
    : core_(std::move(core)),
      slot_(slot),
      settings_(static_cast<int>(core_->options().computeThreads)),
      callInLoans_(loanCaller(core_, loans_)) {
  garbage_.reserve(64);
}

Instance::~Instance() {
  if (mainThread_.joinable()) mainThread_.detach();
}

std::future<void> Instance::start(std::vector<std::string> environment) {
  std::promise<void> started;
  std::future<void> result = started.get_future();
  mainThread_ =
      std::thread(&Instance::live, shared_from_this(), std::move(environment), std::move(started));
  return result;
}

void Instance::live(std::vector<std::string> environment, std::promise<void> started) noexcept {
  try {
    pthread_setname_np(pthread_self(), ("pyplex-" + std::to_string(index())).c_str());
    const auto& cpuSets = core_->options().cpuSets;
    if (!cpuSets.empty()) pinThisThread(cpuSets[index() % cpuSets.size()]);
    loadPython(std::move(environment));
    configurePython();
    for (std::size_t i = 1; i < core_->options().sessionsPerInterpreter; ++i) {
      workers_.emplace_back([this] { tasks_.serve(); });
    }
    started.set_value();
  } catch (...) {
    close();
    started.set_exception(std::current_exception());
  }
  tasks_.serve();
  finish();
}

void Instance::loadPython(std::vector<std::string> environment) {
  const PythonInstall& python = core_->python();
  loader::NamespaceOptions options;
  options.executable = python.baseExecutable;
  options.environment = std::move(environment);
  options.sharedLibraries = core_->options().sharedLibraries;
  options.installSignalHandlers = core_->options().installSignalHandlers;
  options.privateHeap = core_->options().privateHeap;
  // The namespace outlives this object, and a thread that Python started may still load into it.
  options.onSharedLibrary = [weak = weak_from_this()](const loader::Library& library) {
    if (const auto self = weak.lock()) self->settings_.noteLibrary(library);
  };
  namespace_ = std::make_unique<loader::Namespace>(std::move(options));

  const ThreadSettings::Scope settings(settings_);
  namespace_->load(python.library, loader::Scope::Global);
  const PyplexBridge* bridge =
      namespace_->load(core_->bridgePath()).symbol<decltype(pyplexBridge)>("pyplexBridge")();
  if (bridge->version != kPyplexBridgeVersion) {
    throw StartError(core_->bridgePath() + " belongs to another version of pyplex. Rebuild it");
  }
  stackSource_.attach(index(), *bridge);
  Reply reply(*this);
  bridge->start(python.executable.c_str(), core_->options().privateHeap, reply.receiver());
  reply.take();
  bridge_ = bridge;
}

void Instance::configurePython() {
  const InterpreterOptions& options = core_->options();
  const Guest guest(*this);
  const auto call = [&](std::string_view function, const Value& argument) {
    run(guest.hold(), {.method = function, .wantObject = true}, Message(*this).add(argument));
  };
  if (!options.installSignalHandlers) {
    Message none(*this);
    run(guest.hold(), {.method = "protect_host"}, none);
  }
  call("prepend_path", Value::list({options.pythonPath.begin(), options.pythonPath.end()}));
  if (core_->hasLogger()) {
    const Value level = kPythonLevels.at(static_cast<std::size_t>(options.logLevel));
    run(guest.hold(), {.method = "forward_logs"},
        Message(*this).addFunction(logForwarder(*this)).add(level));
  }
  for (const std::string& path : options.operatorLibraries) call("load_operators", path);
  for (const std::string& module : options.imports) call("import_at_start", module);
}

void Instance::close() noexcept {
  entries_.fetch_or(kClosed);
  tasks_.close();
}

void Instance::finish() noexcept {
  for (std::thread& worker : workers_) worker.join();
  decltype(replicas_) replicas;
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return entries_.load() == kClosed; });
    replicas.swap(replicas_);
  }
  replicas.clear();
  {
    const std::lock_guard lock(mutex_);
    finalizing_ = true;
    // Finalising collects cycles anyway.
    for (PyplexGarbage& item : garbage_) {
      if (item.kind == PyplexGarbageKind::Replica) item.kind = PyplexGarbageKind::Object;
    }
  }
  // The namespace's own destructors are not run: tensors that the host still holds, and threads
  // that Python has not ended, may need what they would destroy.
  if (bridge_ != nullptr) {
    void* unused = nullptr;
    const int entry = bridge_->enter(&unused);
    releaseGarbage();
    bridge_->leave(entry);
    // A host thread that ended now, with a Python object in torch's thread-local state, would ask
    // for the GIL, and Python would park it for good.
    loader::detail::runWithoutVisitors(*namespace_, bridge_->finalize);
  }
  stackSource_.detach();
  loans_->dropOwnResults();
  unreadReturns_.dropAll(*core_);
  releaseMemory();
  const std::lock_guard lock(mutex_);
  finished_.store(true, std::memory_order_release);
  changed_.notify_all();
}

void Instance::retainMemory() {
  std::size_t users = memoryUsers_.load(std::memory_order_relaxed);
  do {
    if (users == 0) throwShutdown();
  } while (!memoryUsers_.compare_exchange_weak(users, users + 1, std::memory_order_relaxed));
}

void Instance::releaseMemory() noexcept {
  if (memoryUsers_.fetch_sub(1, std::memory_order_acq_rel) == 1 && namespace_) {
    namespace_->release(std::move(callInLoans_));
  }
}

void Instance::awaitFinish(Clock::time_point deadline) noexcept {
  if (!mainThread_.joinable()) return;
  // Code that this interpreter is running would be waiting for itself.
  const Hold* hold = Hold::find(*this);
  if (mainThread_.get_id() == std::this_thread::get_id() || (hold != nullptr && hold->isGuest())) {
    return;
  }
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, deadline, [this] { return hasFinished(); })) return;
  lock.unlock();
  mainThread_.join();
}

}  // namespace pyplex::detail
