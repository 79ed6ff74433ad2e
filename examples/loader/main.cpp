// The loader alone, with no Python: two private copies of one unmodified library.
#include <pyplex/loader.h>

#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("usage: loader PATH/libcounter.so\n", stderr);
    return 2;
  }
  pyplex::loader::Namespace first;
  pyplex::loader::Namespace second;
  auto* const nextInFirst = first.load(argv[1]).symbol<int()>("next");
  auto* const nextInSecond = second.load(argv[1]).symbol<int()>("next");

  nextInFirst();
  nextInFirst();
  std::printf("first: %d, second: %d\n", nextInFirst(), nextInSecond());
} catch (const pyplex::loader::LoadError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
