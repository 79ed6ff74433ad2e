// Python calling the host: functions and logging.

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

TEST(HostFunction, GetsArgumentsAndReturnsAValue) {
  const InterpreterManager manager(optionsFor(1));
  manager.registerFunction("app.host", "echo", [](const Args& args, const Kwargs& kwargs) {
    return Value::list({Value::tuple(args), Value::namedTuple(kwargs)});
  });
  const InterpreterSession session = manager.acquire();
  session.exec("from app import host");
  EXPECT_EQ(session.eval("host.echo(1, [b'x'], k='v')").repr(), "[(1, [b'x']), NamedTuple(k='v')]");
  EXPECT_ERROR(ConversionError, "builtins.object", session.eval("host.echo(object())"));

  manager.registerFunction("app.host", "echo", [](const Args&, const Kwargs&) { return 2; });
  EXPECT_EQ(session.eval("host.echo()").toValue(), Value(2));
}

TEST(HostFunction, ItsExceptionsBecomeRuntimeErrors) {
  const InterpreterManager manager(optionsFor(1));
  const InterpreterSession session = manager.acquire();
  const Obj failing = session.fromFunction([](const Args& args, const Kwargs&) -> Value {
    if (args.empty()) throw std::out_of_range("no such row \xff");
    throw 7;
  });
  EXPECT_ERROR(PythonError, "RuntimeError: no such row", failing());
  EXPECT_ERROR(PythonError, "not a std::exception", failing({1}));
}

TEST(HostFunction, MayCallBackInFromAnyThreadOfTheOnlyInterpreter) {
  for (const bool onMainThread : {false, true}) {
    InterpreterOptions options = optionsFor(1);
    options.runOnMainThread = onMainThread;
    const InterpreterManager manager(options);
    const ReplicatedObj twice = define(manager, "def f(x): return 2 * x");
    manager.registerFunction("host", "again", [&](const Args& args, const Kwargs&) {
      return manager.acquire().eval("abs")({twice(args)}).toValue();
    });
    const ReplicatedObj outer = define(manager, R"(
import concurrent.futures, host
def f():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return [host.again(-1), *pool.map(host.again, [2, 3])]
)");
    EXPECT_EQ(outer(), Value::list({2, 4, 6}));
  }
}

TEST(HostFunction, IsReleasedWithItsLastReference) {
  const InterpreterManager manager(optionsFor(1));
  auto captured = std::make_shared<int>();
  const std::weak_ptr<int> watch = captured;
  manager.acquire().fromFunction(
      [captured = std::move(captured)](const Args&, const Kwargs&) { return *captured; });
  EXPECT_TRUE(eventually([&] { return watch.expired(); }));
}

TEST(HostFunction, ARegistrationThatFailsIsLoggedAndSpoilsNoCall) {
  std::string logged;
  InterpreterOptions options = optionsFor(1);
  options.logger = [&](const LogRecord& record) { logged += record.message; };
  const InterpreterManager manager(options);
  manager.registerFunction("os", "__class__", [](const Args&, const Kwargs&) { return 0; });
  EXPECT_EQ(manager.acquire().eval("1").toValue(), Value(1));
  EXPECT_TRUE(logged.starts_with("cannot register in 'os': TypeError")) << logged;
}

TEST(Logger, ReceivesLoggingAndWarnings) {
  std::vector<LogRecord> records;
  InterpreterOptions options = optionsFor(2);
  options.logger = [&](const LogRecord& record) { records.push_back(record); };
  options.logLevel = LogLevel::Info;
  const InterpreterManager manager(options);
  manager.allInstances()[1].acquireSession().exec(R"(
import logging, warnings
log = logging.getLogger("model")
log.debug("too quiet")
log.info("%d layers", 3)
warnings.warn("careful")
log.critical("down")
)");
  ASSERT_EQ(records.size(), 3U);
  EXPECT_EQ(records[0].level, LogLevel::Info);
  EXPECT_EQ(records[0].interpreter, 1U);
  EXPECT_EQ(records[0].logger + ": " + records[0].message, "model: 3 layers");
  EXPECT_EQ(records[1].logger, "py.warnings");
  EXPECT_NE(records[1].message.find("UserWarning: careful"), std::string::npos);
  EXPECT_EQ(records[2].level, LogLevel::Error);
}

}  // namespace
}  // namespace pyplex::testing
