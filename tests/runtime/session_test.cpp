// Sessions, objects, plain values and Python's exceptions.

#include <cmath>
#include <limits>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

/// Each case runs on the caller's thread, and on the interpreter's own.
class Session : public ::testing::TestWithParam<bool> {
 protected:
  static InterpreterManager start(std::size_t interpreters) {
    InterpreterOptions options = optionsFor(interpreters);
    options.runOnMainThread = GetParam();
    return InterpreterManager(options);
  }
};

INSTANTIATE_TEST_SUITE_P(, Session, ::testing::Bool(), [](const auto& onMainThread) {
  return onMainThread.param ? "OnMainThread" : "OnCaller";
});

TEST_P(Session, CallsWithPositionalAndKeywordArguments) {
  const InterpreterManager manager = start(1);
  const InterpreterSession session = manager.acquire();
  const Obj dumps = session.global("json", "dumps");
  EXPECT_EQ(dumps({42}).toValue(), Value("42"));
  EXPECT_EQ(dumps({Value::dict({{"b", 1}, {"a", 2}})}, {{"sort_keys", true}}).toValue(),
            Value(R"({"a": 2, "b": 1})"));
  EXPECT_ERROR(PythonError, "multiple values", dumps({1}, {{"indent", 1}, {"indent", 2}}));
  EXPECT_TRUE(dumps.hasattr("__name__"));
  EXPECT_FALSE(dumps.hasattr("missing"));
  dumps.setattr("marks", Value::list({dumps, "x"}));
  EXPECT_EQ(dumps.attr("marks")[1].repr(), "'x'");
  EXPECT_EQ(session.eval("__import__('threading').get_ident()").toValue().toInt() ==
                static_cast<std::int64_t>(pthread_self()),
            !GetParam());
}

TEST_P(Session, ValuesComeBackAsTheyWent) {
  const InterpreterManager manager = start(1);
  const InterpreterSession session = manager.acquire();
  const Value value =
      Value::list({nullptr, false, std::numeric_limits<std::int64_t>::min(), -0.5, "",
                   "naïve 🙂", std::string("a\0b", 3), Value::bytes(std::string("\0\xff", 2)),
                   Value::tuple({}), Value::namedTuple({{"x", 1}, {"y", Value::list({2})}}),
                   Value::dict({{3, "int key"}, {Value::tuple({1, 2}), Value::dict({})}})});
  EXPECT_EQ(session.fromValue(value).toValue(), value);
  EXPECT_TRUE(std::isnan(session.fromValue(NAN).toValue().toFloat()));
  EXPECT_EQ(session.eval("'torch' in __import__('sys').modules").toValue(), Value(false));
}

TEST_P(Session, ConvertsPythonsOtherContainers) {
  const InterpreterManager manager = start(1);
  const InterpreterSession session = manager.acquire();
  session.exec(R"(
import collections, dataclasses, enum, time
@dataclasses.dataclass
class Output:
    label: str
    rest: object
Size = enum.IntEnum("Size", "small large")
)");
  EXPECT_EQ(session.eval("Output('cat', collections.UserDict(a=bytearray(b'x')))").toValue(),
            Value::dict({{"label", "cat"}, {"rest", Value::dict({{"a", Value::bytes("x")}})}}));
  EXPECT_EQ(session.eval("Size.large").toValue(), Value(2));
  EXPECT_EQ(session.eval("time.gmtime(0)").toValue()["tm_year"], Value(1970));
}

TEST_P(Session, SaysWhyAValueCannotCross) {
  const InterpreterManager manager = start(1);
  const InterpreterSession session = manager.acquire();
  session.exec("cycle = []; cycle.append(cycle)");
  EXPECT_ERROR(ConversionError, "builtins.set", session.eval("[{1}]").toValue());
  EXPECT_ERROR(ConversionError, "64 bits", session.eval("2**63").toValue());
  EXPECT_ERROR(ConversionError, "contains itself", session.eval("cycle").toValue());
  EXPECT_ERROR(ConversionError, "UTF-8", session.eval("chr(0xd800)").toValue());
  EXPECT_ERROR(ConversionError, "Value::bytes", session.fromValue("\xff"));
  EXPECT_ERROR(ConversionError, "key", session.fromValue(Value::dict({{Value::list({}), 1}})));
  Value deep;
  for (int i = 0; i < 300; ++i) deep = Value::list({deep});
  EXPECT_ERROR(ConversionError, "nested", session.fromValue(deep));
}

TEST_P(Session, ExceptionsKeepTheirTypeMessageAndTraceback) {
  const InterpreterManager manager = start(1);
  manager.registerModuleSource("faulty", R"(
class Oops(Exception): pass
def fail():
    try: {}["key"]
    except KeyError as cause: raise Oops("no luck") from cause
)");
  try {
    manager.acquire().global("faulty", "fail")();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const PythonError& error) {
    EXPECT_EQ(error.type(), "faulty.Oops");
    EXPECT_EQ(error.message(), "no luck");
    EXPECT_NE(error.traceback().find("KeyError"), std::string::npos);
    EXPECT_NE(error.traceback().find("raise Oops(\"no luck\")"), std::string::npos);
    EXPECT_TRUE(std::string(error.what()).starts_with("faulty.Oops: no luck\n"));
  }
}

TEST_P(Session, NoExceptionEndsTheHost) {
  const InterpreterManager manager = start(1);
  const InterpreterSession session = manager.acquire();
  EXPECT_ERROR(PythonError, "SystemExit: 3", session.global("sys", "exit")({3}));
  EXPECT_ERROR(PythonError, "KeyboardInterrupt", session.exec("raise KeyboardInterrupt"));
  EXPECT_ERROR(PythonError, "RecursionError", session.exec("def f(): f()\nf()"));
  EXPECT_ERROR(PythonError, "SyntaxError", session.exec("def"));
  EXPECT_ERROR(PythonError, "ValueError: \\ud800", session.exec("raise ValueError(chr(0xd800))"));
  EXPECT_ERROR(PythonError, "str() failed",
               session.exec("class E(Exception): __str__ = None\nraise E"));
  EXPECT_EQ(session.eval("1 + 1").toValue(), Value(2));
}

TEST_P(Session, InterpretersShareNoState) {
  const InterpreterManager manager = start(2);
  const InterpreterSession first = manager.acquire();
  const InterpreterSession second = manager.acquire();
  first.exec("import os, sys; sys.mark = 1; os.environ['ONLY_HERE'] = '1'");
  EXPECT_FALSE(second.import("sys").hasattr("mark"));
  EXPECT_NE(first.eval("id(None)").toValue(), second.eval("id(None)").toValue());
  EXPECT_EQ(first.eval("os.system('test \"$ONLY_HERE\"')").toValue(), Value(0));
  EXPECT_NE(second.eval("__import__('os').system('test \"$ONLY_HERE\"')").toValue(), Value(0));
  EXPECT_EQ(std::getenv("ONLY_HERE"), nullptr);
}

TEST_P(Session, NestedAcquireNeverWaits) {
  const InterpreterManager manager = start(1);
  std::optional<InterpreterSession> outer = manager.acquire();
  const InterpreterSession inner = manager.acquire();
  EXPECT_EQ(inner.interpreter(), outer->interpreter());
  outer.reset();
  onThreads(1, [&](int) { EXPECT_FALSE(manager.tryAcquire(5ms)); });
  EXPECT_EQ(inner.eval("7").toValue(), Value(7));
}

TEST_P(Session, CallersAreServedInOrder) {
  const InterpreterManager manager = start(1);
  std::optional<InterpreterSession> held = manager.acquire();
  std::vector<std::size_t> order;
  std::vector<std::thread> callers;
  for (std::size_t i = 0; i < 5; ++i) {
    callers.emplace_back([&, i] {
      const auto session = manager.tryAcquire(Clock::duration::max());
      order.push_back(i);
    });
    ASSERT_TRUE(eventually([&] { return manager.stats().queued == i + 1; }));
  }
  held.reset();
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(order, (std::vector<std::size_t>{0, 1, 2, 3, 4}));
}

TEST_P(Session, ObjectsNeedASessionOnTheirInterpreter) {
  const InterpreterManager manager = start(2);
  const std::vector<Interpreter> interpreters = manager.allInstances();
  const Obj object = interpreters[1].acquireSession().eval("[5]");
  EXPECT_ERROR(SessionError, "interpreter 1", object.toValue());

  const InterpreterSession other = interpreters[0].acquireSession();
  EXPECT_FALSE(other.isOwner(object));
  EXPECT_ERROR(SessionError, "another interpreter", other.eval("len")({object}));
  onThreads(1, [&](int) { EXPECT_ERROR(SessionError, "thread", other.eval("1")); });

  const InterpreterSession again = interpreters[1].acquireSession();
  EXPECT_EQ(object[0].toValue(), Value(5));
  EXPECT_ERROR(InvalidArgument, "nothing", Obj().attr("x"));
}

TEST_P(Session, AHostFunctionMayUseItsCallersSession) {
  const InterpreterManager manager = start(1);
  const InterpreterSession session = manager.acquire();
  const Obj inner =
      session.fromFunction([&](const Args&, const Kwargs&) { return session.eval("6 * 7"); });
  EXPECT_EQ(inner().toValue(), Value(42));
}

TEST_P(Session, PythonThreadsRunBetweenOperations) {
  const InterpreterManager manager = start(1);
  std::promise<void> ran;
  const InterpreterSession session = manager.acquire();
  const Obj report = session.fromFunction([&](const Args&, const Kwargs&) {
    ran.set_value();
    return Value();
  });
  session.global("threading", "Timer")({0.02, report}).attr("start")();
  EXPECT_EQ(ran.get_future().wait_for(60s), std::future_status::ready);
}

TEST_P(Session, RegisteringNeverWaitsAndReachesEveryInterpreter) {
  const InterpreterManager manager = start(2);
  const InterpreterSession first = manager.acquire();
  const InterpreterSession second = manager.acquire();
  onThreads(1, [&](int) { manager.registerModuleSource("a.b", "\xef\xbb\xbfx = 1\r\n"); });
  EXPECT_EQ(first.global("a.b", "x").toValue(), Value(1));
  manager.registerModuleSource("a.b", "x = 2");
  EXPECT_EQ(first.global("a", "b").attr("x").toValue(), Value(2));
  EXPECT_EQ(second.global("a.b", "x").toValue(), Value(2));
  EXPECT_ERROR(InvalidArgument, "module name", manager.registerModuleSource("a..b", ""));
  EXPECT_ERROR(InvalidArgument, "UTF-8", manager.registerModuleSource("c", "x = '\xe9'"));
}

}  // namespace
}  // namespace pyplex::testing
