// Usage: load_copies LIBC10 COUNT
//
// Loads torch's libc10 into that many namespaces, and allocates from each. It starts no Python:
// qemu translates each copy of the code by itself, and has no room for that many of those.
#include <pyplex/loader.h>

#include <cstring>
#include <iostream>
#include <set>

int main(int /*count*/, char** arguments) try {
  using Allocate = void*(std::size_t);
  std::set<Allocate*> allocators;
  for (int copy = 0; copy < std::stoi(arguments[2]); ++copy) {
    pyplex::loader::Namespace space;
    Allocate* allocate = space.load(arguments[1]).symbol<Allocate>("_ZN3c109alloc_cpuEm");
    std::memset(allocate(4096), 1, 4096);
    allocators.insert(allocate);
  }
  std::cout << allocators.size() << " copies\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
