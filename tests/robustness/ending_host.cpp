// Usage: [OWNER=global|function] ending_host HOW
//        ending_host plugin FILE
//
// Ends with status 7 while host threads, asynchronous calls and Python's threads are all at work.
// OWNER says which kind of static holds the manager. Without it, main does. With TORCH set, the
// calls run operators.

#include <dlfcn.h>
#include <pyplex/pyplex.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>

namespace {

using namespace std::chrono_literals;
constexpr int kStatus = 7;

bool isOwner(std::string_view kind) {
  const char* owner = std::getenv("OWNER");
  return owner != nullptr && owner == kind;
}

std::optional<pyplex::InterpreterManager> startIf(bool wanted) {
  if (!wanted) return std::nullopt;
  pyplex::InterpreterOptions options;
  options.interpreters = 2;
  options.computeThreads = 1;
  options.environment = {{"PYTHONUNBUFFERED", ""}};
  options.shutdownTimeout = std::getenv("IMPATIENT") != nullptr ? 100ms : 600s;
  return pyplex::InterpreterManager(options);
}

const std::optional<pyplex::InterpreterManager> global = startIf(isOwner("global"));

constexpr const char* kModel = R"(
import atexit, os, threading, time
print("buffered")
atexit.register(print, "exit handler")
def forever(step):
    while True: step(0.001)
for step in time.sleep, abs:
    threading.Thread(target=forever, args=[step], daemon=True).start()
def work(): return time.sleep(0.001)
if "TORCH" in os.environ:
    import torch
    def work(): return torch.ones(64, 64) @ torch.ones(64, 64)
)";

void keepCalling(const pyplex::ReplicatedObj& model) {
  static std::atomic<int> atWork{0};
  for (int caller = 0; caller < 4; ++caller) {
    std::thread([model, caller] {
      try {
        for (bool first = true;; first = false) {
          caller % 2 == 0 ? model() : model.callAsync().get();
          atWork += first ? 1 : 0;
        }
      } catch (const pyplex::ShutdownError&) {
        return;
      }
    }).detach();
  }
  while (atWork < 4) std::this_thread::sleep_for(1ms);
}

int usePlugin(const char* path) {
  void* plugin = dlopen(path, RTLD_NOW);
  reinterpret_cast<void (*)()>(dlsym(plugin, "startManager"))();
  dlclose(plugin);
  return kStatus;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string_view how = arguments[1];
  if (how == "plugin") return usePlugin(arguments[2]);
  static const auto inFunction = startIf(isOwner("function"));
  const auto local = startIf(!global && !inFunction);
  const pyplex::InterpreterManager& manager = global ? *global : inFunction ? *inFunction : *local;

  if (how == "autograd") {
    // A backward pass from inside another leaves threads of the engine behind, even on a CPU.
    manager.acquire().exec(R"(
import torch
class Nested(torch.autograd.Function):
    forward = staticmethod(lambda context, x, depth: setattr(context, "depth", depth) or x * 1)
    @staticmethod
    def backward(context, gradient):
        if context.depth:
            with torch.enable_grad(): run(context.depth - 1)
        return gradient, None
def run(depth):
    x = torch.ones(2, requires_grad=True)
    Nested.apply(x, depth).sum().backward()
    return x.grad
print(run(70).tolist(), flush=True)
)");
    return 0;
  }

  manager.registerModuleSource("model", kModel);
  manager.registerFunction("host", "exit",
                           [](const auto&, const auto&) -> pyplex::Value { std::exit(kStatus); });
  static const pyplex::ReplicatedObj model =
      manager.replicate([](auto& session) { return session.global("model", "work"); });
  model.preload();
  keepCalling(model);

  if (how == "exit") std::exit(kStatus);
  if (how == "exit-on-a-thread") std::thread(std::exit, kStatus).join();
  if (how == "exit-in-a-host-function") manager.acquire().exec("import host; host.exit()");
  if (how == "exit-in-a-library") manager.acquire().exec("import ctypes; ctypes.PyDLL('').exit(7)");
  if (how == "exit-in-a-child") {
    int status = 0;
    const pid_t child = fork();
    if (child == 0) std::exit(kStatus);
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }
  return how == "return" ? kStatus : 2;
}
