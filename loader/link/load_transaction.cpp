#include "loader/link/load_transaction.h"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "loader/link/relocation.h"
#include "loader/namespace_state.h"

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

LoadTransaction::LoadTransaction(NamespaceState& space, int mode)
    : space_(space), mode_(mode), firstNew_(space.objects.size()) {}

LoadTransaction::~LoadTransaction() {
  if (linked_ || space_.objects.size() == firstNew_) return;
  std::erase_if(space_.uniqueSymbols,
                [&](const auto& entry) { return isNew(entry.second.object); });
  while (space_.objects.size() > firstNew_) space_.objects.pop_back();
}

bool LoadTransaction::isNew(const LoadedObject* object) const {
  return std::any_of(space_.objects.begin() + firstNew_, space_.objects.end(),
                     [&](const auto& each) { return each.get() == object; });
}

LoadedObject* LoadTransaction::findRoot(const std::string& name, const LoadedObject& caller) {
  // The caller's paths serve this one search; what it finds inherits only the program's.
  return find({name, caller.searchRules, space_.program()});
}

LoadedObject* LoadTransaction::find(const Request& request) try {
  const std::string& name = request.name;
  const bool isPath = name.find('/') != name.npos;
  const std::string wanted = isPath ? request.rules.expand(name) : name;
  for (const auto& object : space_.objects) {
    if (object->hasName(wanted)) return object.get();
  }

  LoadedObject* found = nullptr;
  if (isPath) {
    const base::FileDescriptor file = base::FileDescriptor::openForReading(wanted.c_str());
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
  const std::string reason = sharingReason(name, space_.options.sharedLibraries);
  if (belongsToGlibc(name)) return shareByName(name, reason);

  trace(space_.id, "searching for ", name);
  LoadedObject* found = nullptr;
  std::optional<LoadError> wrongArchitecture;
  const auto accept = [&](const std::string& path, const char* source) {
    trace(space_.id, "  trying ", path, " (", source, ")");
    try {
      const base::FileDescriptor file = base::FileDescriptor::openForReading(path.c_str());
      if (!file && meansAbsent(errno)) return false;
      if (!file) throwSystemError("cannot open shared object file");
      found = adoptFile(request, path, file);
      return true;
    } catch (const ArchitectureError& error) {
      if (!wrongArchitecture)
        wrongArchitecture = cannotLoad(path, request.parent.path, error.what());
      return false;
    } catch (const FileError& error) {
      throw cannotLoad(path, request.parent.path, error.what());
    }
  };
  if (searchLibrary(request.name, request.rules, space_.libraryPath, accept)) return found;
  if (wrongArchitecture) throw LoadError(*wrongArchitecture);
  // The host may have found it along a path of its own.
  if (const HostLibrary* library = reason.empty() ? nullptr : HostLibrary::findLoaded(name)) {
    return share(*library, reason);
  }
  // Python packages look for glibc's words to tell a missing library from a broken one.
  throwFileError(concat("cannot open shared object file: No such file or directory (looked in ",
                        join(searchedFolders(request.rules, space_.libraryPath)),
                        " and the ld.so cache)"));
}

LoadedObject* LoadTransaction::adoptFile(const Request& request, const std::string& path,
                                         const base::FileDescriptor& file) {
  const struct stat status = regularFileStatus(file);
  const std::pair identity(status.st_dev, status.st_ino);
  for (const auto& object : space_.objects) {
    if (object->fileIdentity == identity) return object.get();
  }

  auto image = std::make_unique<MappedImage>(file, status.st_size);
  // The soname decides, since conda's libgomp.so.1, say, is a link to LLVM's libomp.so.
  const std::string soname =
      image->dynamic.soname ? image->dynamic.soname : path.substr(path.rfind('/') + 1);
  const std::string reason = sharingReason(soname.c_str(), space_.options.sharedLibraries);
  if (!reason.empty()) {
    image.reset();
    const HostLibrary* loaded = HostLibrary::findLoaded(soname.c_str());
    if (loaded) return share(*loaded, reason);
    return shareByName((belongsToGlibc(soname.c_str()) ? soname : path).c_str(), reason);
  }
  if (mode_ & RTLD_NOLOAD) return nullptr;

  auto object = std::make_unique<LoadedObject>(space_, path, std::move(image));
  object->fileIdentity = identity;
  object->neededBy = request.parent.path;
  object->searchRules = SearchRules(path, object->image.dynamic, request.parent.searchRules);
  trace(space_.id, "mapped ", path, " at ", hexadecimal(object->image.bias));
  return space_.objects.emplace_back(std::move(object)).get();
}

LoadedObject* LoadTransaction::shareByName(const char* name, const std::string& reason) {
  const HostLibrary* library =
      mode_ & RTLD_NOLOAD ? HostLibrary::findLoaded(name) : &HostLibrary::open(name);
  return library ? share(*library, reason) : nullptr;
}

LoadedObject* LoadTransaction::share(const HostLibrary& library, const std::string& reason) {
  for (const auto& object : space_.objects) {
    if (object->host == &library) return object.get();
  }
  trace(space_.id, "sharing ", library.path, ": ", reason);
  return space_.objects.emplace_back(std::make_unique<LoadedObject>(space_, library, reason)).get();
}

void LoadTransaction::findDependencies(LoadedObject& object) {
  for (const char* name : object.image.dynamic.needed) {
    if (object.mapped) {
      object.dependencies.push_back(find({name, object.searchRules, object}));
      continue;
    }
    // A process-wide library may use the host's libstdc++, which the namespace must not see.
    const std::string reason = sharingReason(name, space_.options.sharedLibraries);
    if (const HostLibrary* library = reason.empty() ? nullptr : HostLibrary::findLoaded(name)) {
      object.dependencies.push_back(share(*library, reason));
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
  for (std::size_t i = firstNew_; i < space_.objects.size(); ++i) {
    LoadedObject& object = *space_.objects[i];
    object.scopeRoot = &root;
    object.deepBind = mode_ & RTLD_DEEPBIND;
    withFileContext(object, [&] { findDependencies(object); });
  }
  // What follows the load must not fail, so it gets its memory now.
  root.dependenciesFirst();
  space_.globalScope.reserve(space_.objects.size());
  if (space_.objects.size() > firstNew_) {
    relocate(root);
    space_.publish();
  }
  linked_ = true;
}

}  // namespace pyplex::loader::detail
