// Frozen: see README.md. Managers, sessions, calls and model files.
// Its arguments are the Python to run, and the folder that conftest.py fills.
#include <pyplex/diagnostics.h>
#include <pyplex/dtype.h>
#include <pyplex/errors.h>
#include <pyplex/manager.h>
#include <pyplex/options.h>
#include <pyplex/package.h>
#include <pyplex/replicated_obj.h>
#include <pyplex/session.h>
#include <pyplex/tensor.h>
#include <pyplex/value.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <iterator>
#include <thread>

#include "check.h"

namespace {

using namespace pyplex;
using namespace std::chrono_literals;
using Names = std::vector<std::string>;

constexpr const char* kCounter = R"(
class Counter:
    def __call__(self, a=1, b=1): return a + b
    def up_to(self, end=2): yield from range(end)
    def spin(self):
        while True: pass
)";

void useSession(const InterpreterManager& manager) {
  const InterpreterSession session = manager.acquire();
  const Obj dumps = session.global("json", "dumps");
  CHECK(dumps({Value::list({42})}, {{"indent", 0}}).toValue() == "[\n42\n]");
  CHECK(dumps && !Obj() && !session.self() && session.isOwner(dumps));
  CHECK(session.interpreter().acquireSession().isOwner(dumps));

  const Obj main = session.import("__main__");
  session.exec("x = {'key': 1}");
  main.setattr("y", 2);
  CHECK(main.hasattr("x") && main.attr("x")["key"].repr() == "1");
  CHECK(session.eval("lambda: y")().toValue() == 2);
  const Value object = session.fromValue("text");
  CHECK(object.isObject() && object.kind() == Value::Kind::Object);
  CHECK(object.toObj().attr("upper")().toValue() == "TEXT");
  CHECK_THROWS(ConversionError, dumps.toValue());
  std::thread([&] { CHECK_THROWS(SessionError, dumps({1})); }).join();

  const HostFunction second = [](const Args&, const Kwargs& kwargs) { return kwargs[0].second; };
  CHECK(session.eval("lambda f: f(1, b=2)")({session.fromFunction(second)}).toValue() == 2);
  manager.registerFunction("host", "second", second);
  CHECK(session.global("host", "second")({}, {{"b", 3}}).toValue() == 3);

  try {
    session.exec("raise ValueError('why')");
    CHECK(false);
  } catch (const PythonError& error) {
    CHECK(error.type() == "ValueError" && error.message() == "why");
    CHECK(error.traceback().find("Traceback") == 0);
    CHECK(std::string(error.what()).find("ValueError: why") == 0);
  }
}

void useCalls(const InterpreterManager& manager, const ReplicatedObj& add) {
  const CallOptions patient = CallOptions::withTimeout(1h);
  CHECK(add && !ReplicatedObj() && add.hasattr("up_to"));
  CHECK(add() == 2 && add({2}) == 3 && add({2}, {{"b", 3}}) == 5 && add({}, {}, patient) == 2);
  add.preload();
  add.preload(patient);
  add.warmUp();
  add.warmUp({1}, {{"b", 2}}, patient);
  CHECK(add.acquireSession().self()({1, 2}).toValue() == 3);
  CHECK(manager.acquire().fromMovable(add)().toValue() == 2);

  std::future<Value> future = add.callAsync({1}, {{"b", 2}}, patient);
  CHECK(future.get() == 3 && add.callAsync().get() == 2);
  const auto called = std::make_shared<std::promise<bool>>();
  const ResultCallback done = [called](Value result, std::exception_ptr error) {
    called->set_value(result == 3 && !error);
  };
  add.callAsync({1, 2}, {}, {}, done);
  CHECK(called->get_future().get());

  Value::Items items;
  for (const Value& item : add.method("up_to").stream({3}, {}, patient)) items.push_back(item);
  CHECK(items == Value::Items{0, 1, 2});
  ResultStream stream = add.method("up_to").stream();
  const std::optional<Value> first = stream.next();
  ResultStream::Iterator rest = stream.begin();
  CHECK(first == Value(0) && rest->toInt() == 1);
  CHECK(++rest == stream.end());

  add.unload(manager.allInstances()[0]);
  add.unload();
  CHECK(add() == 2);
}

void usePool(const InterpreterManager& manager, const ReplicatedObj& add) {
  manager.grow(1);
  const std::vector<Interpreter> before = manager.allInstances();
  CHECK(manager.size() == 2 && before[1].index() == 1 && !before[1].isStuck());
  CHECK((before[1].heapBytes() > 0) == manager.options().privateHeap);
  manager.replace(1);
  CHECK(manager.allInstances()[0] == before[0] && manager.allInstances()[1] != before[1]);
  CHECK_THROWS(ShutdownError, before[1].acquireSession());
  CHECK_THROWS(InvalidArgument, manager.replace(2));

  manager.limitInterpreters(1);
  std::future<Value> queued;
  {
    const std::optional<InterpreterSession> only = manager.tryAcquire(1h);
    CHECK(only && only->interpreter() == before[0]);
    std::thread([&] { CHECK(!manager.tryAcquire()); }).join();
    queued = add.callAsync();
    CHECK_THROWS(QueueFull, add.callAsync());
    const ManagerStats now = manager.stats();
    CHECK(now.interpreters == 2 && now.busy >= 1 && now.stuck == 0 && now.queued == 1);
  }
  CHECK(queued.get() == 2);
  CHECK_THROWS(PythonError, add({"text"}));
  CHECK_THROWS(DeadlineExceeded, add.method("spin")({}, {}, CallOptions::withTimeout(10ms)));
  const ManagerStats totals = manager.stats();
  CHECK(totals.calls > totals.errors && totals.errors >= 1 && totals.deadlinesExceeded == 1);
  CHECK(totals.rejected == 1 && totals.waits >= 1 && totals.waitTime > 0ns);
}

void useEveryOption(const std::string& python, const std::string& folder) {
  std::atomic<bool> logged{false};
  InterpreterOptions options;
  options.interpreters = 1;
  options.python = python;
  options.computeThreads = 1;
  options.environment = {{"FOR_ALL", "all"}};
  options.environmentFor = [](std::size_t index) {
    return EnvironmentVariables{{"FOR_ONE", std::to_string(index)}};
  };
  options.pythonPath = {folder};
  options.imports = {"logging"};
  options.operatorLibraries = Names();
  options.sharedLibraries = {"libabsent.so*"};
  options.cpuSets = {{sched_getcpu()}};
  options.runOnMainThread = true;
  options.installSignalHandlers = false;
  options.sessionsPerInterpreter = 1;
  options.maxQueuedCalls = 1;
  options.gracePeriod = 600s;
  options.shutdownTimeout = 600s;
  options.logLevel = LogLevel::Info;
  options.logger = [&](const LogRecord& record) {
    if (record.logger == "mine") logged = record.level == LogLevel::Info && record.message == "hi";
  };

  ReplicatedObj add;
  {
    const InterpreterManager manager(options);
    CHECK(manager.options().computeThreads == 1);
    manager.acquire().exec(R"(
import logging, os, sys
logging.getLogger("mine").info("hi")
names = "FOR_ALL", "FOR_ONE", "PYPLEX_INTERPRETER", "OMP_NUM_THREADS"
assert [os.environ[name] for name in names] == ["all", "0", "0", "1"])");
    CHECK(logged && manager.acquire().global("sys", "path")[0].toValue() == folder);
    manager.registerModuleSource("counter", kCounter);
    add = manager.replicate(
        [](InterpreterSession& session) { return session.global("counter", "Counter")(); });
    useSession(manager);
    useCalls(manager, add);
    usePool(manager, add);
  }
  CHECK_THROWS(ShutdownError, add());
  options.python = folder + "/absent";
  CHECK_THROWS(StartError, InterpreterManager{options});
}

void useModelFiles(const std::string& folder) {
  const std::string path = folder + "/model.pt";
  const Tensor input = Tensor::fromVector<float>({1, 2});
  const Value doubled = Tensor::fromVector<float>({2, 4});

  InterpreterManager manager(1);
  const Package package = manager.loadPackage(path);
  CHECK(package.name() == path && package.kind() == PackageKind::TorchPackage);
  CHECK(package.pickles() == Names{"model/model.pkl", "model/triple.pkl"});
  CHECK(package.loadText("notes", "a.txt") == "text" && package.loadBinary("notes", "b") == "\xff");
  CHECK(package.acquireSession().self().hasattr("import_module"));
  CHECK_THROWS(PackageError, manager.loadPackage(folder + "/absent.pt"));

  const ReplicatedObj model = package.loadPickle("model", "model.pkl");
  CHECK(model({input}) == doubled && package.loadModel()({input}) == doubled);
  CallOptions withGradients;
  withGradients.recordGradients = true;
  CHECK(model.method("modes")() == Value::tuple({true, false}));
  CHECK(model.method("modes")({}, {}, withGradients) == Value::tuple({true, true}));

  const ReplicaSetUp eval = [](InterpreterSession&, Obj& replica) { replica.attr("eval")(); };
  CHECK(package.loadModel(eval).method("modes")()[0] == false);
  CHECK(package.loadPickle("model", "triple.pkl", eval).method("modes")()[0] == false);
  CHECK(manager.createMovable(model.acquireSession().self())({input}) == doubled);
  CHECK(manager.createMovable(model.acquireSession().self(), eval).method("modes")()[0] == false);
  const ReplicatedObj wide = package.withPlacement({"cpu", DType::Float64}).loadModel();
  CHECK(wide({input}).toTensor().dtype() == DType::Float64);

  std::ifstream file(folder + "/script.pt", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  CHECK(manager.loadPackageFromBytes(bytes).name() == "<bytes>");
  const Package script = manager.loadPackageFromBytes(bytes, "script");
  CHECK(script.kind() == PackageKind::TorchScript && script.kind() != PackageKind::ExportedProgram);
  CHECK(script.loadModel()({input}) == doubled);

  const PackageContents contents = inspectPackage(path);
  CHECK(contents.kind == package.kind() && contents.pickles == package.pickles());
  CHECK(std::count(contents.externModules.begin(), contents.externModules.end(), "torch") == 1);
  const PackageContents::File& weights = contents.weights.at(0);
  CHECK(weights.name == ".data/0.storage" && weights.size == 4 && !contents.otherFiles.empty());

  const std::vector<LoadedLibrary> libraries = loadedLibraries(manager.allInstances()[0]);
  CHECK(std::any_of(libraries.begin(), libraries.end(), [](const LoadedLibrary& library) {
    return library.path.find("libc10") != std::string::npos && library.sharedBecause.empty() &&
           library.base != 0;
  }));
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 3);
  installCrashReporter();
  installCrashReporter({2, 60s});
  useData();
  useEveryOption(argv[1], argv[2]);
  useModelFiles(argv[2]);
  std::puts("compatible");
}
