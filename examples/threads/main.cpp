// Eight threads share four interpreters. Each has its own GIL, so four run Python at once.
#include <pyplex/pyplex.h>

#include <future>
#include <iostream>
#include <vector>

int main() try {
  const pyplex::InterpreterManager manager(4);
  manager.registerModuleSource("primes", R"(
def count(start, stop):
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(max(start, 2), stop))
)");

  std::vector<std::future<std::int64_t>> parts;
  for (int start = 0; start < 80000; start += 10000) {
    parts.push_back(std::async(std::launch::async, [&manager, start] {
      const pyplex::InterpreterSession session = manager.acquire();
      return session.global("primes", "count")({start, start + 10000}).toValue().toInt();
    }));
  }
  std::int64_t total = 0;
  for (auto& part : parts) total += part.get();
  std::cout << total << " primes below 80000\n";
} catch (const pyplex::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
