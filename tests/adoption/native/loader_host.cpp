// Usage: loader_host LIBCOUNTER
#include <pyplex/loader.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  pyplex::loader::Namespace one;
  pyplex::loader::Namespace other;
  auto* next = one.load(argv[1]).symbol<int()>("next");
  const int first = next();
  const int second = next();
  std::printf("%d %d %d\n", first, second, other.load(argv[1]).symbol<int()>("next")());
}
