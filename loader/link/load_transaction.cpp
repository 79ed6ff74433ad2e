#include "loader/link/load_transaction.h"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>

#include "loader/link/relocation.h"

namespace pyplex::loader::detail {
namespace {

template <typename Step>
void withFileContext(const LoadedObject& object, Step step) {
  try {
    step();
  } catch (const FileError& error) {
    throw cannotLoad(object.path, object.neededBy, error.what());
  }
}

// Other failures, such as running out of descriptors, must not pass for a missing file.
bool meansAbsent(int error) {
  return error == ENOENT || error == ENOTDIR || error == EACCES || error == ELOOP ||
         error == ENAMETOOLONG;
}

std::string join(const Folders& folders) {
  std::string text;
  for (const std::string& folder : folders) text += concat(text.empty() ? "" : ", ", folder);
  return text;
}

}  // namespace

LoadTransaction::LoadTransaction(LinkMap& links, int mode)
    : links_(links), mode_(mode), firstNew_(links.objects.size()) {}

LoadTransaction::~LoadTransaction() {
  if (linked_ || links_.objects.size() == firstNew_) return;
  std::erase_if(links_.uniqueSymbols,
                [&](const auto& entry) { return isNew(entry.second.object); });
  while (links_.objects.size() > firstNew_) links_.objects.pop_back();
}

bool LoadTransaction::isNew(const LoadedObject* object) const {
  return std::any_of(links_.objects.begin() + firstNew_, links_.objects.end(),
                     [&](const auto& each) { return each.get() == object; });
}

LoadedObject* LoadTransaction::findRoot(const std::string& name, const LoadedObject& caller) {
  // The caller's RPATH serves only this search. The library that it finds inherits the program's.
  return find({name, caller.searchRules, links_.program()});
}

LoadedObject* LoadTransaction::find(const Request& request) try {
  const std::string& name = request.name;
  const bool isPath = name.find('/') != name.npos;
  const std::string wanted = isPath ? request.rules.expand(name) : name;
  for (const auto& object : links_.objects) {
    if (object->hasName(wanted)) return object.get();
  }

  LoadedObject* found = nullptr;
  if (isPath) {
    const auto file = base::FileDescriptor::openForReading(wanted.c_str());
    if (!file) throwSystemError("cannot open shared object file");
    found = adoptFile(request, wanted, file);
  } else {
    found = search(request);
  }
  if (found && !found->hasName(wanted)) found->aliases.push_back(wanted);
  return found;
} catch (const FileError& error) {
  throw cannotLoad(request.name, request.parent.path, error.what());
}

LoadedObject* LoadTransaction::search(const Request& request) {
  const char* name = request.name.c_str();
  const std::string reason = sharingReason(name, links_.sharedLibraryPatterns);
  if (belongsToGlibc(name)) return shareByName(name, reason);

  trace(links_.id, "searching for ", name);
  LoadedObject* found = nullptr;
  std::optional<LoadError> wrongMachine;
  const auto accept = [&](const std::string& path, const char* source) {
    trace(links_.id, "  trying ", path, " (", source, ")");
    try {
      const auto file = base::FileDescriptor::openForReading(path.c_str());
      if (!file && meansAbsent(errno)) return false;
      if (!file) throwSystemError("cannot open shared object file");
      found = adoptFile(request, path, file);
      return true;
    } catch (const ArchitectureError& error) {
      if (!wrongMachine) wrongMachine = cannotLoad(path, request.parent.path, error.what());
      return false;
    } catch (const FileError& error) {
      throw cannotLoad(path, request.parent.path, error.what());
    }
  };
  if (searchLibrary(request.name, request.rules, links_.libraryPath, accept)) return found;
  if (wrongMachine) throw LoadError(*wrongMachine);
  // The host may have loaded a process-wide library from a folder that we do not search.
  if (LoadedObject* shared = shareIfLoaded(name, reason)) return shared;
  // Python packages look for glibc's words to tell a missing library from a broken one.
  throwFileError(concat("cannot open shared object file: No such file or directory (looked in ",
                        join(searchedFolders(request.rules, links_.libraryPath)),
                        " and the ld.so cache)"));
}

LoadedObject* LoadTransaction::adoptFile(const Request& request, const std::string& path,
                                         const base::FileDescriptor& file) {
  const struct stat status = regularFileStatus(file);
  const std::pair identity(status.st_dev, status.st_ino);
  for (const auto& object : links_.objects) {
    if (object->fileIdentity == identity) return object.get();
  }

  auto image = std::make_unique<MappedImage>(file, status.st_size);
  // Sharing goes by the soname, since conda's libgomp.so.1, say, is a link to LLVM's libomp.so.
  const std::string soname =
      image->dynamic.soname ? image->dynamic.soname : path.substr(path.rfind('/') + 1);
  const std::string reason = sharingReason(soname.c_str(), links_.sharedLibraryPatterns);
  if (!reason.empty()) {
    image.reset();
    if (LoadedObject* shared = shareIfLoaded(soname.c_str(), reason)) return shared;
    return shareByName((belongsToGlibc(soname.c_str()) ? soname : path).c_str(), reason);
  }
  if (mode_ & RTLD_NOLOAD) return nullptr;
  if (image->needsExecutableStack()) {
    throwFileError(
        "it needs an executable stack, which would weaken every thread of the process. "
        "Build it with -ftrampoline-impl=heap, or list it among the shared libraries, "
        "which glibc loads");
  }

  auto object = std::make_unique<LoadedObject>(links_, path, std::move(image));
  object->fileIdentity = identity;
  object->neededBy = request.parent.path;
  object->searchRules = SearchRules(path, object->image.dynamic, request.parent.searchRules);
  trace(links_.id, "mapped ", path, " at ", hexadecimal(object->image.bias));
  return links_.objects.emplace_back(std::move(object)).get();
}

LoadedObject* LoadTransaction::shareByName(const char* name, const std::string& reason) {
  return mode_ & RTLD_NOLOAD ? shareIfLoaded(name, reason) : share(HostLibrary::open(name), reason);
}

LoadedObject* LoadTransaction::shareIfLoaded(const char* name, const std::string& reason) {
  const HostLibrary* library = reason.empty() ? nullptr : HostLibrary::findLoaded(name);
  return library ? share(*library, reason) : nullptr;
}

LoadedObject* LoadTransaction::share(const HostLibrary& library, const std::string& reason) {
  for (const auto& object : links_.objects) {
    if (object->host == &library) return object.get();
  }
  trace(links_.id, "sharing ", library.path, ": ", reason);
  return links_.objects.emplace_back(std::make_unique<LoadedObject>(links_, library, reason)).get();
}

void LoadTransaction::findDependencies(LoadedObject& object) {
  for (const char* name : object.image.dynamic.needed) {
    if (object.mapped) {
      object.dependencies.push_back(find({name, object.searchRules, object}));
      continue;
    }
    // A process-wide library may use the host's libstdc++, which the namespace must not see.
    const std::string reason = sharingReason(name, links_.sharedLibraryPatterns);
    if (LoadedObject* shared = shareIfLoaded(name, reason)) object.dependencies.push_back(shared);
  }
  if (!object.mapped) return;
  for (const auto& [name, optional] : object.image.dynamic.filtees) {
    try {
      object.filtees.push_back(find({name, object.searchRules, object}));
      object.dependencies.push_back(object.filtees.back());
    } catch (const LoadError&) {
      if (!optional) throw;
    }
  }
}

void LoadTransaction::relocate(LoadedObject& root) {
  const ObjectList scope = lookupScope(root);
  std::vector<Relocator> relocators;
  for (LoadedObject* object : root.dependenciesFirst()) {
    if (!object->mapped || !isNew(object)) continue;
    withFileContext(*object, [&] { checkVersions(*object); });
    relocators.emplace_back(*object, scope, (mode_ & RTLD_BINDING_MASK) == RTLD_LAZY);
  }
  for (const auto step :
       {&Relocator::relocateData, &Relocator::relocateStaticTls, &Relocator::finish}) {
    for (Relocator& each : relocators) withFileContext(each.object(), [&] { (each.*step)(); });
  }
}

void LoadTransaction::link(LoadedObject& root) {
  // The list grows as we walk it, which makes the walk breadth first.
  for (std::size_t i = firstNew_; i < links_.objects.size(); ++i) {
    LoadedObject& object = *links_.objects[i];
    object.scopeRoot = &root;
    object.deepBind = mode_ & RTLD_DEEPBIND;
    withFileContext(object, [&] { findDependencies(object); });
  }
  // Growing the scopes and running constructors must not fail, so they allocate now.
  root.dependenciesFirst();
  links_.globalScope.reserve(links_.objects.size());
  ObjectList joining;
  for (LoadedObject* object : root.searchList()) {
    if (object->host || object->scopeRoot == &root || contains(object->laterRoots, &root)) continue;
    object->laterRoots.reserve(object->laterRoots.size() + 1);
    joining.push_back(object);
  }
  if (links_.objects.size() > firstNew_) {
    relocate(root);
    links_.publish();
  }
  for (LoadedObject* object : joining) object->laterRoots.push_back(&root);
  linked_ = true;
}

}  // namespace pyplex::loader::detail
