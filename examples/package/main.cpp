// Loads the package that package.py wrote, and calls its model.
#include <pyplex/pyplex.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw pyplex::InvalidArgument("usage: call_package MODEL.pt");
  const pyplex::InterpreterManager manager(1);
  const pyplex::Package package = manager.loadPackage(argv[1]);
  std::cout << package.loadText("notes", "about.txt") << '\n';

  const pyplex::ReplicatedObj model = package.loadPickle(
      "model", "model.pkl",
      [](pyplex::InterpreterSession&, pyplex::Obj& replica) { replica.attr("eval")(); });

  const auto input = pyplex::Tensor::fromVector(std::vector<float>{10, 10, 10});
  const pyplex::Tensor output = model({input}, {{"bias", 0.5}}).toTensor();
  for (const float element : output.toVector<float>()) std::cout << element << '\n';
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
