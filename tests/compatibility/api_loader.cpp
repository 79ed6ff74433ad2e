// Frozen: see README.md. The loader by itself, on the system's zlib.
#include <pyplex/loader.h>

#include <algorithm>
#include <csignal>
#include <type_traits>

#include "check.h"

using namespace pyplex::loader;

static_assert(std::is_convertible_v<LoadError*, std::runtime_error*>);
static_assert(std::is_copy_constructible_v<Library>);

namespace {

constexpr const char* kZlib = "libz.so.1";

LibraryInfo entryOf(const Namespace& space, const Library& library) {
  const std::vector<LibraryInfo> all = space.libraries();
  const auto found = std::find_if(all.begin(), all.end(), [&](const LibraryInfo& entry) {
    return entry.path == library.path();
  });
  CHECK(found != all.end());
  return *found;
}

void usePrivateCopies() {
  Namespace first;
  Namespace second;
  const Library one = first.load(kZlib);
  const Library other = second.load(one.path(), Scope::Global, Binding::Lazy);
  CHECK(first.load(kZlib, Scope::Local, Binding::Now).path() == one.path());
  CHECK(one.findSymbol("zlibVersion") != other.findSymbol("zlibVersion"));
  CHECK(one.symbol<const char*()>("zlibVersion")()[0] == '1');
  CHECK(one.findSymbol("absent") == nullptr);
  CHECK_THROWS(LoadError, one.symbol<int>("absent"));
  CHECK_THROWS(LoadError, first.load("libabsent.so"));
  CHECK(entryOf(first, one).sharedBecause.empty() && entryOf(first, one).base != 0);
  CHECK(!first.deliverSignal(SIGUSR1));
  first.finalize();
}

void useOptions(const char* program) {
  NamespaceOptions options;
  CHECK(options.executable.empty() && !options.environment && options.sharedLibraries.empty());
  CHECK(!options.onSharedLibrary && !options.installSignalHandlers && !options.privateHeap);

  std::vector<std::string> shared;
  options.executable = program;
  options.environment = std::vector<std::string>{"NAME=VALUE"};
  options.sharedLibraries = {"libz.so*"};
  options.onSharedLibrary = [&](const Library& library) { shared.push_back(library.path()); };
  options.installSignalHandlers = true;
  Namespace space(options);
  const Library zlib = space.load(kZlib);
  CHECK(!entryOf(space, zlib).sharedBecause.empty());
  CHECK(std::count(shared.begin(), shared.end(), zlib.path()) == 1);
}

void useRelease() {
  NamespaceOptions options;
  options.privateHeap = true;
  Namespace space(options);
  space.load(kZlib);
  space.trim();
  CHECK(space.heapBytes() < std::size_t{1} << 30);
  bool isReleased = false;
  space.release([&] { isReleased = true; });
  CHECK(isReleased);
}

}  // namespace

int main(int, char** argv) {
  usePrivateCopies();
  useRelease();
  useOptions(argv[0]);
  std::puts("compatible");
}
