// Replicated objects: calls from many threads, warm-up, streams, and a pool that changes.

#include <atomic>

#include "tests/support/support.h"

namespace pyplex::testing {
namespace {

constexpr const char* kCounter = R"(
class Counter:
    calls = 0
    def __call__(self, step=1):
        self.calls += step
        return self.calls
    def peek(self): return self.calls
f = Counter()
)";

std::vector<std::int64_t> peekAll(const InterpreterManager& manager, const ReplicatedObj& counter) {
  std::vector<std::int64_t> counts;
  for (const Interpreter& interpreter : manager.allInstances()) {
    const InterpreterSession session = interpreter.acquireSession();
    counts.push_back(counter.method("peek")().toInt());
  }
  return counts;
}

TEST(Replicated, ServesManyThreadsWithoutLosingACall) {
  const InterpreterManager manager(optionsFor(3));
  const ReplicatedObj counter = define(manager, kCounter);
  onThreads(16, [&](int) {
    for (int i = 0; i < 200; ++i) counter({}, {{"step", 2}});
  });
  EXPECT_EQ(manager.stats().calls, 3200U);
  const std::vector<std::int64_t> counts = peekAll(manager, counter);
  EXPECT_EQ(counts[0] + counts[1] + counts[2], 6400);
  EXPECT_ERROR(PythonError, "AttributeError", counter.method("missing")());
  EXPECT_EQ(manager.stats().errors, 1U);
}

TEST(Replicated, UsesTheSessionThatTheThreadHolds) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj counter = define(manager, kCounter);
  const InterpreterSession session = counter.acquireSession();
  session.self().setattr("calls", 40);
  EXPECT_EQ(counter(), Value(41));
  EXPECT_EQ(counter({}, {}, CallOptions::withTimeout(60s)), Value(42));
  EXPECT_TRUE(counter.hasattr("peek"));

  const InterpreterManager other(optionsFor(1));
  EXPECT_ERROR(SessionError, "different managers", other.acquire().fromMovable(counter));
}

TEST(Replicated, UnloadsWithoutWaitingAndLoadsAgain) {
  std::atomic<int> freed{0};
  const InterpreterManager manager(optionsFor(1));
  manager.registerFunction("host", "freed", [&](const Args&, const Kwargs&) { return ++freed; });
  ReplicatedObj cyclic = define(manager, R"(
import host
class Cyclic:
    def __init__(self): self.me = self
    def __call__(self): return 1
    def __del__(self): host.freed()
f = Cyclic()
)");
  const InterpreterSession session = manager.acquire();
  cyclic();
  onThreads(1, [&](int) { cyclic.unload(); });
  EXPECT_TRUE(eventually([&] { return freed == 1; }));
  EXPECT_EQ(cyclic(), Value(1));
  cyclic = {};
  EXPECT_TRUE(eventually([&] { return freed == 2; }));
}

TEST(Replicated, IsFreedThoughItIsDroppedDuringACollection) {
  std::atomic<int> freed{0};
  const InterpreterManager manager(optionsFor(1));
  const std::string source = R"(
import host
class Cyclic:
    def __init__(self): self.me = self
    def __del__(self): host.freed()
f = Cyclic()
)";
  ReplicatedObj first = define(manager, source), second = define(manager, source);
  manager.registerFunction("host", "freed", [&](const Args&, const Kwargs&) {
    if (freed == 0) second.unload();
    return ++freed;
  });
  first.preload();
  second.preload();
  first.unload();
  EXPECT_TRUE(eventually([&] { return freed == 2; }));
}

TEST(Replicated, WarmsEveryInterpreterAndThoseAddedLater) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj counter = define(manager, kCounter);
  counter.warmUp({5});
  const Obj kept = manager.allInstances()[0].acquireSession().eval("'old'");
  manager.grow(1);
  EXPECT_EQ(peekAll(manager, counter), (std::vector<std::int64_t>{5, 5, 5}));
  const InterpreterSession session = manager.allInstances()[0].acquireSession();
  EXPECT_EQ(kept.toValue(), Value("old"));
  EXPECT_ERROR(PythonError, "TypeError", counter.warmUp({"not a number"}));
  EXPECT_ERROR(PythonError, "NameError", define(manager, "nonsense").preload());
}

TEST(Replicated, ReplacingAnInterpreterFailsNoCall) {
  const InterpreterManager manager(optionsFor(2));
  const ReplicatedObj echo = define(manager, "def f(x): return x");
  const Interpreter old = manager.allInstances()[1];
  std::atomic<bool> done{false};
  onThreads(5, [&](int thread) {
    for (int i = 0; thread != 0 && !done; ++i) {
      EXPECT_EQ(thread % 2 == 0 ? echo({i}) : echo.callAsync({i}).get(), Value(i));
    }
    if (thread != 0) return;
    for (std::size_t i = 0; i < 4; ++i) EXPECT_NO_THROW(manager.replace(i % 2));
    done = true;
  });
  EXPECT_EQ(manager.size(), 2U);
  EXPECT_ERROR(ShutdownError, "replaced", old.acquireSession());
  EXPECT_ERROR(InvalidArgument, "no interpreter 2", manager.replace(2));
}

TEST(Async, QueuesUpToTheBoundAndThenRefuses) {
  InterpreterOptions options = optionsFor(1);
  options.maxQueuedCalls = 3;
  const InterpreterManager manager(options);
  const ReplicatedObj counter = define(manager, kCounter);
  std::vector<std::future<Value>> results;
  {
    const InterpreterSession busy = manager.acquire();
    results.push_back(counter.callAsync());
    results.push_back(counter.callAsync({"bad"}));
    results.push_back(counter.callAsync());
    EXPECT_ERROR(QueueFull, "3 calls", counter.callAsync());
  }
  EXPECT_EQ(results[0].get(), Value(1));
  EXPECT_ERROR(PythonError, "TypeError", results[1].get());
  EXPECT_EQ(results[2].get(), Value(2));
}

TEST(Async, ACallbackMayCallAgainOrThrow) {
  InterpreterOptions options = optionsFor(1);
  std::promise<std::string> logged;
  options.logger = [&](const LogRecord& record) { logged.set_value(record.message); };
  const InterpreterManager manager(options);
  const ReplicatedObj counter = define(manager, kCounter);
  Value nested;
  counter.callAsync({}, {}, {}, [&](const Value& result, const std::exception_ptr&) {
    nested = counter({result});
    throw std::runtime_error("from the callback");
  });
  EXPECT_EQ(counter.callAsync().get(), Value(3));
  EXPECT_EQ(nested, Value(2));
  EXPECT_EQ(logged.get_future().get(), "a call's callback threw");
}

TEST(Stream, GivesItemsOneAtATimeAndLetsOtherCallsIn) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj words = define(manager, R"(
import sys
def f(text):
    try:
        for word in text.split():
            if word == "!": raise ValueError(word)
            yield word
        yield None
    finally:
        sys.closed = text
)");
  Value::Items items;
  for (const Value& item : words.stream({"a b"})) {
    items.push_back(item);
    onThreads(1, [&](int) { EXPECT_TRUE(manager.tryAcquire(60s)); });
  }
  EXPECT_EQ(Value::list(items), Value::list({"a", "b", nullptr}));

  ResultStream failing = words.stream({"a !"});
  EXPECT_EQ(failing.next(), Value("a"));
  EXPECT_ERROR(PythonError, "ValueError", failing.next());
  EXPECT_FALSE(failing.next());

  EXPECT_EQ(words.stream({"dropped early"}).next(), Value("dropped"));
  EXPECT_TRUE(eventually([&] {
    return manager.acquire().global("sys", "closed").toValue() == Value("dropped early");
  }));
  EXPECT_ERROR(PythonError, "not iterable", define(manager, "def f(): return 1").stream());
}

TEST(Stream, GivesTextWholeAndOtherCollectionsWholeOnRequest) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj same = define(manager, "def f(x): return x");
  const auto itemsOf = [&](const Value& result, const CallOptions& options) {
    ResultStream stream = same.stream({result}, {}, options);
    return Value::Items(stream.begin(), stream.end());
  };
  const Value list = Value::list({1, 2});
  for (const Value& text : {Value("ab"), Value::bytes("ab")}) {
    EXPECT_EQ(itemsOf(text, {}), Value::Items{text});
  }
  EXPECT_EQ(itemsOf(list, {}), list.toList());
  EXPECT_EQ(itemsOf(list, {.streamsOnlyIterators = true}), Value::Items{list});
}

TEST(Stream, ThatIsDroppedClosesBetweenCallsAndNotDuringOne) {
  std::optional<ResultStream> stream;
  const InterpreterManager manager(optionsFor(1));
  manager.registerFunction("host", "drop", [&](const Args&, const Kwargs&) {
    stream.reset();
    return Value();
  });
  const ReplicatedObj model = define(manager, R"(
import host, time
class Model(list):
    def tokens(self):
        try: yield 1
        finally: self.append("closed")
    def __call__(self):
        host.drop()
        time.sleep(0.1)
        self.append("called")
f = Model()
)");
  stream = model.method("tokens").stream();
  stream->next();
  model();
  EXPECT_EQ(model.method("copy")(), Value::list({"called", "closed"}));
}

TEST(Signature, DescribesTheCallableOrItsMethod) {
  const InterpreterManager manager(optionsFor(1));
  const ReplicatedObj model = define(manager, R"(
from typing import List, Optional
class Model:
    def encode(self, a, /, b: Optional[List[str]] = None, *rest, c: str, **more): pass
f = Model()
)");
  using Kind = Signature::Kind;
  using Row = std::tuple<std::string, Kind, std::string, bool>;
  const Signature signature = model.method("encode").signature(CallOptions::withTimeout(60s));
  std::vector<Row> rows;
  for (const auto& p : signature.parameters) {
    rows.emplace_back(p.name, p.kind, p.annotation, p.hasDefault);
  }
  EXPECT_EQ(rows, (std::vector<Row>{{"a", Kind::PositionalOnly, "", false},
                                    {"b", Kind::PositionalOrKeyword, "list[str]", true},
                                    {"rest", Kind::VarPositional, "", false},
                                    {"c", Kind::KeywordOnly, "str", false},
                                    {"more", Kind::VarKeyword, "", false}}));
  EXPECT_FALSE(signature.training);
  EXPECT_ERROR(InvalidArgument, "a Model cannot be called", model.signature());
  EXPECT_ERROR(PythonError, "AttributeError", model.method("missing").signature());
}

}  // namespace
}  // namespace pyplex::testing
