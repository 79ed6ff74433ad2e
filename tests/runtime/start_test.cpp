// Choosing a Python, and what an interpreter starts with.

#include <sched.h>
#include <sys/stat.h>

#include <clocale>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

namespace fs = std::filesystem;

class Start : public ::testing::Test {
 protected:
  Start() { fs::create_directories(folder_); }
  ~Start() override { fs::remove_all(folder_); }

  static InterpreterManager withPython(const std::string& python) {
    InterpreterOptions options = optionsFor(1);
    options.python = python;
    return InterpreterManager(options);
  }
  static Value fromSys(const InterpreterManager& manager, const char* name) {
    return manager.acquire().global("sys", name).toValue();
  }

  const fs::path folder_ = ::testing::TempDir() + "pyplex start " + std::to_string(getpid());
};

TEST_F(Start, SysExecutableIsAWorkingPythonOfTheEnvironment) {
  const InterpreterManager manager(1);
  EXPECT_EQ(fromSys(manager, "executable"), Value(PYPLEX_TEST_PYTHON));
  const InterpreterSession session = manager.acquire();
  session.exec(R"py(
import subprocess, sys
code = "import sys; print(sys.prefix, sys.path[1:])"
child = subprocess.check_output([sys.executable, "-c", code], text=True)
own = f"{sys.prefix} {sys.path}\n"
)py");
  EXPECT_EQ(session.eval("child").toValue(), session.eval("own").toValue());
}

TEST_F(Start, RunsVirtualEnvironmentsAndWrappers) {
  const InterpreterManager base(1);
  for (const bool symlinks : {true, false}) {
    const std::string venv = folder_ / (symlinks ? "linked" : "copied");
    base.acquire().global("venv", "create")({venv}, {{"symlinks", symlinks}});
    EXPECT_EQ(fromSys(withPython(venv), "prefix"), Value(venv));
  }
  const std::string wrapper = folder_ / "shim";
  const std::string behind = folder_ / "linked/bin/python";
  std::ofstream(wrapper) << "#!/bin/sh\necho noise\nexec '" << behind << "' \"$@\"\n";
  chmod(wrapper.c_str(), 0755);
  EXPECT_EQ(fromSys(withPython(wrapper), "executable"), Value(behind));

  setenv("PYPLEX_PYTHON", behind.c_str(), 1);
  EXPECT_EQ(InterpreterManager(1).options().python, behind);
  EXPECT_EQ(withPython(PYPLEX_TEST_PYTHON).options().python, PYPLEX_TEST_PYTHON);
  unsetenv("PYPLEX_PYTHON");
}

TEST_F(Start, SaysWhatIsWrongWithAPython) {
  EXPECT_ERROR(StartError, "no Python at '/no/such/python'", withPython("/no/such/python"));
  EXPECT_ERROR(StartError, "not a CPython", withPython("/bin/ls"));

  // Any executable serves as a Python here, since it is only read.
  fs::create_directories(folder_ / "bin");
  fs::create_directories(folder_ / "lib");
  for (const char* name : {"bin/python3.9", "bin/python3.99"}) fs::copy("/bin/ls", folder_ / name);
  EXPECT_ERROR(StartError, "3.10 or later", withPython(folder_ / "bin/python3.9"));
  const std::string python = folder_ / "bin/python3.99";
  EXPECT_ERROR(StartError, "--enable-shared", withPython(python));
  fs::copy("/bin/ls", folder_ / "lib/libpython3.99.so.1.0");
  EXPECT_ERROR(StartError, "scripts/build --python " + python, withPython(python));
}

TEST_F(Start, RefusesOptionsThatCannotWork) {
  const auto startWith = [](const std::function<void(InterpreterOptions&)>& change) {
    InterpreterOptions options = optionsFor(2);
    change(options);
    return InterpreterManager(options);
  };
  EXPECT_ERROR(InvalidArgument, "from 1 to", InterpreterManager{0});
  EXPECT_ERROR(InvalidArgument, "from 1 to", InterpreterManager{static_cast<std::size_t>(-1)});
  EXPECT_ERROR(InvalidArgument, "'A=B'", startWith([](auto& o) { o.environment["A=B"] = ""; }));
  EXPECT_ERROR(StartError, "{8000}", startWith([](auto& o) { o.cpuSets = {{8000}}; }));
  EXPECT_ERROR(InvalidArgument, "sessionsPerInterpreter",
               startWith([](auto& o) { o.sessionsPerInterpreter = 0; }));
  EXPECT_ERROR(StartError, "No module named 'absent'",
               startWith([](auto& o) { o.imports = {"absent"}; }));
}

TEST_F(Start, WakeUpPreemptionIsOffOnlyOnRequestAndOnlyForTheInterpreter) {
  const int own = sched_getscheduler(0);
  for (const bool isOn : {true, false}) {
    InterpreterOptions options = optionsFor(1);
    options.wakeUpPreemption = isOn;
    const InterpreterManager manager(options);
    const ReplicatedObj f = define(manager, "import os\ndef f(): return os.sched_getscheduler(0)");
    EXPECT_EQ(f.callAsync({}).get(), Value(isOn || own != SCHED_OTHER ? own : SCHED_BATCH));
    EXPECT_EQ(sched_getscheduler(0), own);
  }
}

TEST_F(Start, EachInterpreterHasItsOwnVariablesAndTheGivenPath) {
  std::ofstream(folder_ / "local_module.py")
      << "import os\nseen = os.environ['ALL'] + os.environ['ONE']";
  InterpreterOptions options = optionsFor(3);
  options.pythonPath = {folder_};
  options.environment = {{"ALL", "a"}, {"ONE", "overridden"}};
  options.environmentFor = [](std::size_t index) {
    return EnvironmentVariables{{"ONE", std::to_string(index)}};
  };
  const InterpreterManager manager(options);
  for (const Interpreter& interpreter : manager.allInstances()) {
    const std::string index = std::to_string(interpreter.index());
    const InterpreterSession session = interpreter.acquireSession();
    EXPECT_EQ(session.global("local_module", "seen").toValue(), Value("a" + index));
    EXPECT_EQ(session.global("os", "environ")["PYPLEX_INTERPRETER"].toValue(), Value(index));
  }
}

TEST_F(Start, LeavesTheHostsSignalsAndLocaleAlone) {
  const auto handlerOf = [](int number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    return action.sa_handler;
  };
  const auto interrupt = handlerOf(SIGINT);
  const auto terminate = handlerOf(SIGTERM);
  const std::string locale = std::setlocale(LC_ALL, nullptr);
  InterpreterOptions options = optionsFor(1);
  options.runOnMainThread = true;
  options.environment = {{"LC_ALL", "C.UTF-8"}};
  const InterpreterManager manager(options);
  manager.acquire().exec("import signal; signal.signal(signal.SIGTERM, print)");
  EXPECT_EQ(handlerOf(SIGINT), interrupt);
  EXPECT_EQ(handlerOf(SIGTERM), terminate);
  EXPECT_EQ(std::setlocale(LC_ALL, nullptr), locale);
}

TEST_F(Start, ABrokenPipeIsAnExceptionAndNotTheHostsEnd) {
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  const InterpreterManager manager(optionsFor(1));
  const InterpreterSession session = manager.acquire();
  session.exec(R"(
import os, socket, subprocess, sys
near, far = socket.socketpair()
far.close()
fd, file = near.fileno(), os.open(sys.executable, os.O_RDONLY)
)");
  for (const char* write : {"os.write(fd, b'x')", "os.writev(fd, [b'x'])", "near.send(b'x')",
                            "near.sendmsg([b'x'])", "os.sendfile(fd, file, 0, 1)"}) {
    EXPECT_ERROR(PythonError, "BrokenPipeError", session.exec(write));
  }
  session.exec("subprocess.run(['true'], input=bytes(1 << 20)); near.close(); os.close(file)");
  EXPECT_EQ(std::signal(SIGPIPE, before), SIG_DFL);
}

TEST_F(Start, SharesTheCoresAmongTheInterpreters) {
  const std::size_t cores = InterpreterManager(1).options().computeThreads;
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  EXPECT_LE(cores, static_cast<std::size_t>(CPU_COUNT(&allowed)));
  EXPECT_EQ(InterpreterManager(3).options().computeThreads, std::max<std::size_t>(1, cores / 3));
}

TEST_F(Start, ResolvesAPythonWithoutStartingIt) {
  const std::string python = InterpreterManager(optionsFor(1)).options().python;
  EXPECT_EQ(resolvePython(), python);
  EXPECT_EQ(resolvePython(python.substr(0, python.rfind("/bin/"))), python);
  EXPECT_ERROR(StartError, "no-such-python", resolvePython("no-such-python"));
}

}  // namespace
}  // namespace pyplex::testing
