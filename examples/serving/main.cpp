// What a server needs: calls that do not block, deadlines, streams, and Python calling the host.
#include <pyplex/pyplex.h>

#include <iostream>

int main() try {
  pyplex::InterpreterOptions options;
  options.interpreters = 2;
  options.logger = [](const pyplex::LogRecord& record) {
    std::cout << "log: " << record.message << '\n';
  };
  const pyplex::InterpreterManager manager(options);

  manager.registerFunction("host", "lookup", [](const pyplex::Args& args, const pyplex::Kwargs&) {
    return "the row for " + args.at(0).toString();
  });
  manager.registerModuleSource("service", R"(
import host, logging

def answer(key):
    logging.warning("answering %s", key)
    return host.lookup(key)

def tokens(text):
    yield from text.split()

def spin():
    while True: pass
)");
  const pyplex::ReplicatedObj service = manager.replicate(
      [](pyplex::InterpreterSession& session) { return session.import("service"); });
  service.preload();

  std::future<pyplex::Value> answer = service.method("answer").callAsync({"apples"});
  std::cout << answer.get().toString() << '\n';

  for (const pyplex::Value& token : service.method("tokens").stream({"one by one"})) {
    std::cout << "token: " << token.toString() << '\n';
  }

  try {
    service.method("spin")({}, {}, pyplex::CallOptions::withTimeout(std::chrono::milliseconds(50)));
  } catch (const pyplex::DeadlineExceeded&) {
    std::cout << manager.stats().deadlinesExceeded << " call missed its deadline\n";
  }
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
