// Builds a model in one interpreter, and serves it from all of them with one copy of its weights.
#include <pyplex/pyplex.h>

#include <iostream>

namespace {

pyplex::ReplicatedObj buildModel(const pyplex::InterpreterManager& manager) {
  const pyplex::InterpreterSession session = manager.acquire();
  const pyplex::Obj layer = session.global("torch.nn", "Linear")({4, 1}, {{"bias", false}});
  session.global("torch.nn.init", "constant_")({layer.attr("weight"), 0.5});
  return manager.createMovable(layer);
}

}  // namespace

int main() try {
  const pyplex::InterpreterManager manager(2);
  const pyplex::ReplicatedObj model = buildModel(manager);
  const auto input = pyplex::Tensor::fromVector(std::vector<float>{1, 2, 3, 4});

  for (const pyplex::Interpreter& interpreter : manager.allInstances()) {
    // A call uses the session that its thread holds. Without one, it takes any free interpreter.
    const pyplex::InterpreterSession session = interpreter.acquireSession();
    std::cout << "replica " << interpreter.index() << " gives "
              << *model({input}).toTensor().data<float>() << '\n';
  }
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
