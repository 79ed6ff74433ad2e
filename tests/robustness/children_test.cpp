// Child processes: the host's, and an interpreter's.

#include <atomic>
#include <csignal>
#include <optional>

#include "tests/robustness/child.h"

namespace pyplex::testing {
namespace {

TEST(HostsChildren, ForkAndExecWorkDuringCallsAndStarts) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj load = define(manager, R"(
import _ctypes, os
def f(n):
    _ctypes.dlclose(_ctypes.dlopen("libz.so.1"))
    os.environ["TURN"] = str(n)
    return n
)");
  std::atomic<bool> done{false};
  onThreads(4, [&](int role) {
    if (role == 0) {
      for (int turn = 0; turn < 5; ++turn) EXPECT_NO_THROW(InterpreterManager(optionsFor(2)));
      done = true;
    }
    do {
      if (role < 3) {
        EXPECT_EQ(load({role}), Value(role));
        continue;
      }
      const pid_t child = fork();
      if (child == 0) _exit(execl("/bin/sh", "sh", "-c", "exit ${TURN:-7}", nullptr));
      int status = 0;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 7 << 8);
    } while (!done);
  });
}

TEST(HostsChildren, CannotUseTheParentsManagerButMayDestroyItAndStartTheirOwn) {
  std::optional<InterpreterManager> manager(optionsFor(1));
  std::optional<ReplicatedObj> one = define(*manager, "def f(): return 1");
  one->preload();
  EXPECT_TRUE(passesInChild([&] {
    EXPECT_ERROR(ShutdownError, "forked", (*one)());
    EXPECT_ERROR(ShutdownError, "forked", one->callAsync());
    EXPECT_ERROR(ShutdownError, "forked", manager->acquire());
    EXPECT_ERROR(ShutdownError, "forked", manager->allInstances()[0].acquireSession());
    EXPECT_ERROR(ShutdownError, "forked", manager->grow(1));
    one.reset();
    manager.reset();
    manager.emplace(optionsFor(1));
    EXPECT_EQ(define(*manager, "def f(): return 2").callAsync().get(), Value(2));
  }));
  EXPECT_EQ((*one)(), Value(1));
}

/// The parameter is runOnMainThread.
class PythonsChildren : public ::testing::TestWithParam<bool> {
 protected:
  const InterpreterManager manager_{[] {
    InterpreterOptions options = optionsFor(2);
    options.runOnMainThread = GetParam();
    options.environment = {{"PYTHONWARNINGS", "ignore"}, {"PYTHONUNBUFFERED", ""}};
    return options;
  }()};
};

TEST_P(PythonsChildren, AForkedChildEndsWithItsCall) {
  const InterpreterSession session = manager_.acquire();
  session.exec(R"(
import ctypes, os, resource, sys
def fork(code):
    global child, output
    output, writer = os.pipe()
    child = os.fork()
    if child == 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.stdout = sys.stderr = open(writer, "w")
        return exec(code)
    os.close(writer)
def outcome():
    with open(output) as file: last = file.read().strip().rpartition("\n")[2]
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), last
)");
  const auto outcome = [&](const char* code) {
    session.eval("fork")({code});
    return session.eval("outcome()").toValue();
  };
  EXPECT_EQ(outcome("print('buffered')"), Value::tuple({0, "buffered"}));
  EXPECT_EQ(outcome("sys.exit(5)"), Value::tuple({5, ""}));
  EXPECT_EQ(outcome("sys.exit('why')"), Value::tuple({1, "why"}));
  EXPECT_EQ(outcome("raise KeyError(1)"), Value::tuple({1, "KeyError: 1"}));
  EXPECT_EQ(outcome("os._exit(6)"), Value::tuple({6, ""}));
  EXPECT_EQ(outcome("os.abort()"), Value::tuple({-SIGABRT, ""}));
  EXPECT_EQ(outcome("os.execlp('sh', 'sh', '-c', 'exit 8')"), Value::tuple({8, ""}));
  EXPECT_EQ(outcome("ctypes.CDLL(None).execle(b'/bin/sh', b'sh', b'-c', b'exit $N', None,"
                    "(ctypes.c_char_p * 2)(b'N=9'))"),
            Value::tuple({9, ""}));
  EXPECT_EQ(outcome("import signal; signal.setitimer(0, 0.001); signal.pause()"),
            Value::tuple({-SIGALRM, ""}));
}

TEST_P(PythonsChildren, AForkedChildHasNeitherTheHostsHandlersNorItsMask) {
  const auto handler = std::signal(SIGTERM, [](int) { _exit(99); });
  onThreads(1, [&](int) {
    sigset_t user;
    sigemptyset(&user);
    sigaddset(&user, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &user, nullptr);
    const ReplicatedObj terminate = define(manager_, R"(
import os, time
def f(number):
    child = os.fork()
    if child == 0: return time.sleep(60)
    os.kill(child, number)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
)");
    for (const int number : {SIGTERM, SIGUSR1}) EXPECT_EQ(terminate({number}), Value(-number));
  });
  std::signal(SIGTERM, handler);
}

TEST_P(PythonsChildren, MultiprocessingWorksWithEachStartMethod) {
  const ReplicatedObj map = define(manager_, R"(
import multiprocessing, os, time
def f(method):
    context = multiprocessing.get_context(method)
    with context.Pool(1) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2] and pool.apply(os.getpid) != os.getpid()
        index = pool.apply(os.getenv, ["PYPLEX_INTERPRETER"])
    sleeper = context.Process(target=time.sleep, args=[600])
    sleeper.start()
    sleeper.terminate()
    sleeper.join()
    return int(index), sleeper.exitcode
)");
  onThreads(2, [&](int i) {
    const InterpreterSession session = manager_.allInstances()[i].acquireSession();
    for (const char* method : {"fork", "spawn", "forkserver"}) {
      EXPECT_EQ(map({method}), Value::tuple({i, -SIGTERM})) << method;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(OnMainThread, PythonsChildren, ::testing::Bool());

TEST(ForkedChild, CanLogWhileTheParentsThreadsDo) {
  InterpreterOptions options = optionsFor(2);
  options.logger = [](const LogRecord&) {};
  const InterpreterManager manager(options);
  const ReplicatedObj logs = define(manager, R"(
import logging
def f():
    send = logging.root.handlers[-1].emit
    record = logging.makeLogRecord({"name": "parent", "levelno": 30})
    for _ in range(200): send(record)
)");
  const ReplicatedObj forks = define(manager, R"(
import logging, os, signal, warnings
warnings.simplefilter("ignore")
def f():
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        logging.warning("from the child")
        os._exit(0)
    return os.waitpid(child, 0)[1]
)");
  std::atomic<bool> done{false};
  onThreads(3, [&](int thread) {
    // size() stands for whatever takes one of the manager's locks in the parent.
    while (thread == 1 && !done) manager.size();
    while (thread == 2 && !done) logs();
    if (thread != 0) return;
    for (int i = 0; i < 50 && !::testing::Test::HasFailure(); ++i) EXPECT_EQ(forks(), Value(0));
    done = true;
  });
}

}  // namespace
}  // namespace pyplex::testing
