// Maps a library and relocates it against itself and libc, up to where its own code would run.
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader/link/linker.h"
#include "loader/link/relocation.h"
#include "loader/namespace.h"
#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {
namespace {

using namespace loader::detail;

void link(LinkMap& links, LoadedObject& libc, std::string_view input) {
  const base::FileDescriptor file(memfd_create("input", MFD_CLOEXEC));
  require(write(file.get(), input.data(), input.size()) == std::ssize(input), "it can be stored");
  LoadedObject object(links, "/input.so", std::make_unique<MappedImage>(file, input.size()));
  object.searchRules = SearchRules(object.path, object.image.dynamic, links.program().searchRules);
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
  static LinkMap& links = NamespaceState::create({}).links();
  static LoadedObject& libc = *openLibrary(links.program(), LIBC_SO, RTLD_NOW);
  const std::lock_guard lock(links.loadLock);
  try {
    link(links, libc, input);
  } catch (const FileError&) {
  }
  links.uniqueSymbols.clear();
}

}  // namespace pyplex::fuzz
