// Two interpreters in one process, each with its own Python objects.
#include <pyplex/pyplex.h>

#include <iostream>

int main() try {
  const pyplex::InterpreterManager manager(2);

  for (const pyplex::Interpreter& interpreter : manager.allInstances()) {
    const pyplex::InterpreterSession session = interpreter.acquireSession();
    const pyplex::Value greeting = pyplex::Value::dict({{"hello from", interpreter.index()}});
    std::cout << session.global("json", "dumps")({greeting}).toValue().toString() << '\n';
  }

  try {
    manager.acquire().global("math", "sqrt")({"four"});
  } catch (const pyplex::PythonError& error) {
    std::cout << "Python raised " << error.type() << '\n';
  }
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
