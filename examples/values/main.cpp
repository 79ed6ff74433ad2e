// Passes strings, lists and dicts to Python, and reads a nested result.
#include <pyplex/pyplex.h>

#include <iostream>
#include <map>
#include <string>
#include <vector>

int main() try {
  const pyplex::InterpreterManager manager(1);
  manager.registerModuleSource("search", R"(
def rank(documents: list[str], weights: dict[str, float]):
    scores = [sum(weights.get(word, 0.0) for word in text.split()) for text in documents]
    return {"scores": scores, "best": (max(scores), documents[scores.index(max(scores))])}

def show(*args):
    return repr(args)
)");
  const pyplex::ReplicatedObj search = manager.replicate(
      [](pyplex::InterpreterSession& session) { return session.import("search"); });

  const pyplex::ReplicatedObj rank = search.method("rank");
  for (const auto& parameter : rank.signature().parameters) {
    std::cout << "takes " << parameter.name << '\n';
  }

  const std::vector<std::string> documents{"red apple", "green pear"};
  const std::map<std::string, double> weights{{"apple", 0.5}, {"pear", 1.5}};
  const pyplex::Value result = rank({documents}, {{"weights", weights}});
  std::cout << "the best is " << result["best"][1].toString() << '\n';
  for (const auto& [name, value] : pyplex::namedOutputs(result)) {
    std::cout << name << " = " << value << '\n';
  }

  const pyplex::ReplicatedObj show = search.method("show");
  std::cout << "two arguments: " << show({{"a", "b"}}).toString() << '\n';
  std::cout << "one list: " << show({pyplex::Value::list({"a", "b"})}).toString() << '\n';
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
