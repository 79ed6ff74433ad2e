// Frozen: see README.md. <pyplex/outputs.h> and <pyplex/batcher.h>.
#include <pyplex/batcher.h>
#include <pyplex/outputs.h>
#include <pyplex/pyplex.h>

#include <atomic>
#include <type_traits>

#include "check.h"

namespace {

using namespace pyplex;
using namespace std::chrono_literals;

static_assert(std::is_copy_constructible_v<Batcher> && std::is_nothrow_move_assignable_v<Batcher>);

void useNamedOutputs() {
  CHECK(!OutputOptions().tables);
  CHECK(namedOutputs(Value::tuple({1, nullptr, 3})) == Kwargs{{"output_0", 1}, {"output_2", 3}});
  const Value rows = Value::list({Value::dict({{"a", 1}}), Value::dict({{"a", 2}})});
  CHECK(namedOutputs(rows) == Kwargs{{"output_0.a", 1}, {"output_1.a", 2}});
  CHECK(namedOutputs(rows, OutputOptions{true}) == Kwargs{{"a", Value::list({1, 2})}});
}

void useBatcher(const char* python) {
  const BatcherOptions defaults;
  CHECK(defaults.maxRows == 8 && defaults.maxWait == 2ms);
  CHECK(!defaults.select && !defaults.onBatch && !defaults.onUnbatchable);
  CHECK_THROWS(InvalidArgument, Batcher{ReplicatedObj()});

  InterpreterOptions pool;
  pool.python = python;
  const InterpreterManager manager(pool);
  const ReplicatedObj model = manager.replicate([](InterpreterSession& session) {
    return session.eval("lambda xs, add=0: ([x + add for x in xs], len(xs))");
  });
  std::atomic<std::size_t> rows{0};
  const Batcher batcher(model,
                        {3, 1h, [](const Value& result) { return result[0]; },
                         [&](std::size_t count) { rows += count; }, [](bool) { CHECK(false); }});
  CHECK(batcher({Value::list({1})}) == Value::list({1}));

  const Kwargs addTen{{"add", 10}};
  std::future<Value> first = batcher.callAsync({Value::list({1})}, addTen);
  std::promise<Value> second;
  batcher.callAsync({Value::list({2})}, addTen, {}, [&](Value result, std::exception_ptr error) {
    CHECK(!error);
    second.set_value(result);
  });
  CHECK(batcher({Value::list({3})}, addTen, CallOptions::withTimeout(1h)) == Value::list({13}));
  CHECK(first.get() == Value::list({11}) && second.get_future().get() == Value::list({12}));
  CHECK(rows == 3);

  CHECK(manager.shutdown(Clock::now() + 1h));
  CHECK_THROWS(ShutdownError, batcher.callAsync({Value::list({1})}));
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 2);
  useNamedOutputs();
  useBatcher(argv[1]);
  std::puts("compatible");
}
