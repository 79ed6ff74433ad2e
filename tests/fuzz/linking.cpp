// Maps a library and relocates it against itself and libc, up to where its own code would run.
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader/link/relocation.h"
#include "loader/namespace_state.h"
#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {
namespace {

using namespace loader::detail;

void link(NamespaceState& space, LoadedObject& libc, std::string_view input) {
  const base::FileDescriptor file(memfd_create("input", MFD_CLOEXEC));
  require(write(file.get(), input.data(), input.size()) == std::ssize(input), "it can be stored");
  LoadedObject object(space, "/input.so", std::make_unique<MappedImage>(file, input.size()));
  object.searchRules = SearchRules(object.path, object.image.dynamic, space.program().searchRules);
  // The libraries that it names would be any on this machine, so libc stands for them all.
  object.dependencies.assign(object.image.dynamic.needed.size(), &libc);
  object.scopeRoot = &object;
  const ObjectList scope = lookupScope(object);
  // Static TLS is left out, since glibc never takes its room back.
  Relocator(object, scope, true).relocateData();
  object.mapped->protectRelro();
  checkVersions(object);
}

}  // namespace

void testInput(std::string_view input) {
  static NamespaceState& space = NamespaceState::create({});
  static LoadedObject& libc = *space.open(LIBC_SO, RTLD_NOW, space.program());
  const std::lock_guard lock(space.loadLock);
  try {
    link(space, libc, input);
  } catch (const FileError&) {
  }
  space.uniqueSymbols.clear();
}

}  // namespace pyplex::fuzz
