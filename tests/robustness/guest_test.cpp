// What belongs to the host stays as it was, and Python code cannot end it.

#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <sys/time.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstring>
#include <sstream>

#include "tests/robustness/child.h"

namespace pyplex::testing {
namespace {

/// glibc adds this flag to each action that it sets, even to one that it is putting back.
constexpr int kRestorerFlag = 0x04000000;

/// All that is process-wide or on this thread, as text.
std::string hostState() {
  std::ostringstream text;
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    if (sigaction(number, nullptr, &action) != 0) continue;
    text << "signal " << number << ' ' << reinterpret_cast<void*>(action.sa_handler) << ' '
         << (action.sa_flags & ~kRestorerFlag) << ' ' << sigismember(&mask, number) << '\n';
  }
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  text << "signal stack " << stack.ss_sp << "\nlocale " << std::setlocale(LC_ALL, nullptr) << '\n';
  for (const int timer : {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF}) {
    itimerval value{};
    getitimer(static_cast<__itimer_which>(timer), &value);
    text << "timer " << timerisset(&value.it_value) << '\n';
  }
  for (std::FILE* stream : {stdin, stdout, stderr}) {
    const int descriptor = fileno(stream);
    struct stat status {};
    fstat(descriptor, &status);
    text << "stream " << status.st_ino << ' ' << fcntl(descriptor, F_GETFL) << ' '
         << fcntl(descriptor, F_GETFD) << ' ' << (stream == stdout ? __fbufsize(stream) : 0)
         << '\n';
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    // Only a digest, since a failure prints this.
    text << std::string(*entry, std::strcspn(*entry, "=")) << ' '
         << std::hash<std::string>()(*entry) << '\n';
  }
  return text.str();
}

InterpreterOptions onMainThread() {
  InterpreterOptions options = optionsFor(1);
  options.runOnMainThread = true;
  return options;
}

TEST(Guest, StartingUsingAndEndingChangeNothingOfTheHosts) {
  // A thread of its own, whose mask the interpreter's threads inherit.
  onThreads(1, [](int) {
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &terminate, nullptr);
    const std::string before = hostState();
    {
      InterpreterOptions options = optionsFor(1);
      options.environment = {{"LC_ALL", "C.UTF-8"}, {"PYTHONUNBUFFERED", "1"}};
      options.imports = {"signal", "torch"};
      const InterpreterManager manager(options);
      manager.acquire().exec(R"(
import faulthandler, multiprocessing.resource_tracker, os, signal, subprocess, sys, torch
torch.ones(64, 64, requires_grad=True).mm(torch.ones(64, 64)).sum().backward()
faulthandler.enable()
faulthandler.disable()
multiprocessing.resource_tracker.ensure_running()  # blocks SIGTERM, and then unblocks it
before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
assert signal.SIGUSR1 in signal.pthread_sigmask(signal.SIG_SETMASK, [])
assert signal.pthread_sigmask(signal.SIG_UNBLOCK, signal.valid_signals()) == before
signal.alarm(3600)
os.environ["PATH"] += ":/nowhere"
subprocess.run("true")
sys.stdin.close()
)");
      EXPECT_EQ(hostState(), before);
    }
    EXPECT_EQ(hostState(), before);
  });
}

TEST(Guest, NeverSharesAnEnvironmentWithTheHost) {
  setenv("CONTESTED", "host", 1);
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj churn = define(manager, R"(
import ctypes, os
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
def f():
    for i in range(200): os.environ[f"NEW{i}"] = "python"
    return getenv(b"CONTESTED").decode()
)");
  std::atomic<bool> done{false};
  std::thread host([&] {
    for (bool odd = false; !done; odd = !odd) {
      setenv("CONTESTED", odd ? "odd" : "even", 1);
      EXPECT_STREQ(std::getenv("CONTESTED"), odd ? "odd" : "even");
      EXPECT_EQ(std::getenv("NEW0"), nullptr);
    }
  });
  manager.grow(3);
  onThreads(4, [&](int i) {
    const InterpreterSession session = manager.allInstances()[i].acquireSession();
    EXPECT_EQ(churn(), Value("host"));
  });
  done = true;
  host.join();
  unsetenv("CONTESTED");
}

TEST(Guest, EachInterpreterHasItsOwnTimers) {
  const InterpreterManager first(onMainThread());
  const InterpreterManager second(onMainThread());
  first.acquire().exec("import signal; assert signal.alarm(3600) == 0");
  second.acquire().exec(R"(
import signal, time
assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
for which, number in [(signal.ITIMER_REAL, signal.SIGALRM), (signal.ITIMER_PROF, signal.SIGPROF),
                      (signal.ITIMER_VIRTUAL, signal.SIGVTALRM)]:
    seen = []
    signal.signal(number, lambda number, frame: seen.append(number))
    signal.setitimer(which, 0.001, 0.002)
    while len(seen) < 3: time.sleep(0)
    assert signal.setitimer(which, 0)[1] == 0.002 and set(seen) == {number}
    assert signal.getitimer(which) == (0, 0)
def give_up(*_): raise TimeoutError("too slow")
signal.signal(signal.SIGALRM, give_up)
)");
  EXPECT_ERROR(PythonError, "too slow",
               second.acquire().exec("signal.alarm(1)\nwhile True: time.sleep(0.01)"));
  EXPECT_ERROR(PythonError, "Invalid argument", second.acquire().exec("signal.setitimer(9, 1)"));
  EXPECT_ERROR(PythonError, "Invalid argument", second.acquire().exec("signal.setitimer(0, -1)"));
  first.acquire().exec("assert 0 < signal.alarm(0) <= 3600 and signal.alarm(0) == 0");
}

TEST(Guest, SettingAHandlerOffTheMainThreadNamesTheOption) {
  const char* code = "import signal; signal.signal(signal.SIGUSR1, print)";
  EXPECT_ERROR(PythonError, "runOnMainThread",
               InterpreterManager(optionsFor(1)).acquire().exec(code));
  InterpreterManager(onMainThread()).acquire().exec(code);
}

TEST(Guest, AnUnlimitedStackIsDeepOnEveryThreadThatRunsPython) {
  EXPECT_TRUE(passesInChild([] {
    // glibc gives threads this much if the process starts with no limit.
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_STACK, &unlimited), 0);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 2 << 20);
    ASSERT_EQ(pthread_setattr_default_np(&small), 0);

    const InterpreterManager manager(optionsFor(1));
    const ReplicatedObj stackSize = define(manager, R"(
import ctypes, threading
def f():
    libc, size = ctypes.CDLL(None), ctypes.c_size_t()
    attributes = ctypes.create_string_buffer(128)
    libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes)
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    return [size.value >> 20]
)");
    onThreads(1, [&](int) { EXPECT_GE(stackSize()[0].toInt(), 8); });
    EXPECT_GE(stackSize.callAsync().get()[0].toInt(), 256);
    EXPECT_GE(stackSize.stream({}).next()->toInt(), 256);
  }));
}

TEST(Guest, ATimerWithNoHandlerJustStops) {
  InterpreterManager(optionsFor(1)).acquire().exec(R"(
import signal, time
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
while signal.getitimer(signal.ITIMER_REAL) != (0, 0): time.sleep(0.001)
)");
}

TEST(Guest, ASignalToItsOwnProcessGoesToItsHandlerOrIsRefused) {
  // In a process group of its own, which is all that a failure could reach.
  EXPECT_TRUE(passesInChild([] {
    ASSERT_EQ(setpgid(0, 0), 0);
    const InterpreterManager manager(onMainThread());
    const InterpreterSession session = manager.acquire();
    session.exec(R"(
import os, signal, threading
other = threading.Thread(target=threading.Event().wait, daemon=True)
other.start()
seen = []
signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
)");
    for (const std::string send :
         {"signal.raise_signal(n)", "os.kill(os.getpid(), n)", "os.kill(other.native_id, n)",
          "signal.pthread_kill(threading.get_ident(), n)", "signal.pthread_kill(other.ident, n)"}) {
      SCOPED_TRACE(send);
      session.exec("n = signal.SIGUSR1; " + send + "\nwhile not seen: pass\nseen.clear()");
      session.exec("n = signal.SIGWINCH; " + send);
      for (const std::string name : {"SIGTERM", "SIGKILL", "SIGSTOP"}) {
        EXPECT_ERROR(PythonError, "PermissionError",
                     session.exec("n = signal." + name + ";" + send));
      }
    }
    for (const char* send : {"os.kill(0, 15)", "os.kill(-os.getpid(), 15)", "os.killpg(0, 9)",
                             "os.killpg(os.getpgrp(), signal.SIGUSR1)"}) {
      EXPECT_ERROR(PythonError, "PermissionError", session.exec(send));
    }
    session.exec("os.kill(os.getpid(), 0); os.killpg(0, 0)");
  }));
}

TEST(Guest, PythonCodeCanNeitherEndNorReplaceTheHost) {
  const InterpreterManager manager(optionsFor(1));
  const InterpreterSession session = manager.acquire();
  session.exec("import ctypes, os, pickle, posix; libc = ctypes.CDLL(None, use_errno=True)");
  EXPECT_ERROR(PythonError, "SystemExit: 3", session.exec("os._exit(3)"));
  EXPECT_ERROR(PythonError, "SystemExit: 4", session.exec("posix._exit(status=4)"));
  EXPECT_ERROR(PythonError, "SystemExit: os.abort()", session.exec("os.abort()"));
  session.exec("assert pickle.loads(pickle.dumps(os._exit)) is os._exit");
  for (const char* code : {"os.execv('/bin/false', ['false'])", "os.execlp('false', 'false')",
                           "os.execve('/bin/false', ['false'], {})",
                           "os.execve(os.open('/bin/false', os.O_RDONLY), ['false'], {})"}) {
    EXPECT_ERROR(PythonError, "PermissionError", session.exec(code));
  }
  for (const std::string name : {"execl", "execlp", "execle"}) {
    const std::string call = "libc." + name + "(b'/bin/false', b'false', None, None)";
    EXPECT_EQ(session.eval(call + ", ctypes.get_errno()").toValue(), Value::tuple({-1, EPERM}));
  }
}

TEST(Guest, TheLimitOnFileSizeIsAnException) {
  EXPECT_TRUE(passesInChild([] {
    const InterpreterManager manager(optionsFor(1));
    const InterpreterSession session = manager.acquire();
    session.exec(R"(
import ctypes, os, resource
file = ctypes.CDLL(None).memfd_create(b"large", 0)
os.lseek(file, 1 << 40, os.SEEK_SET)
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 39, 1 << 39))
)");
    for (const char* code :
         {"os.write(file, b'x')", "os.pwrite(file, b'x', 1 << 40)", "os.truncate(file, 1 << 40)",
          "os.truncate(f'/proc/self/fd/{file}', 1 << 40)", "os.pwritev(file, [b'x'], 1 << 40)",
          "os.posix_fallocate(file, 1 << 40, 1)"}) {
      EXPECT_ERROR(PythonError, "File too large", session.exec(code));
    }
  }));
}

}  // namespace
}  // namespace pyplex::testing
