#pragma once

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

/// One load, up to the point where constructors run. It succeeds whole: unless link() has returned,
/// the destructor takes everything that it added out of the namespace again. The caller holds the
/// load lock. The functions throw LoadError.
class LoadTransaction {
 public:
  /// `mode` holds dlopen's flags.
  LoadTransaction(LinkMap& links, int mode);
  LoadTransaction(const LoadTransaction&) = delete;
  ~LoadTransaction();

  /// The library that `caller` means by this name, mapped if it is new. Null only for RTLD_NOLOAD.
  LoadedObject* findRoot(const std::string& name, const LoadedObject& caller);

  /// Brings in the root's dependencies, relocates all that is new, and publishes it.
  void link(LoadedObject& root);

 private:
  struct Request {
    const std::string& name;
    const SearchRules& rules;
    /// Whose RPATH a new library inherits.
    const LoadedObject& parent;
  };

  LoadedObject* find(const Request& request);
  LoadedObject* search(const Request& request);
  LoadedObject* adoptFile(const Request& request, const std::string& path,
                          const base::FileDescriptor& file);
  // These give the namespace a view of a process-wide library. `reason` is from sharingReason.
  LoadedObject* shareIfLoaded(const char* name, const std::string& reason);
  LoadedObject* shareByName(const char* name, const std::string& reason);
  LoadedObject* share(const HostLibrary& library, const std::string& reason);
  void findDependencies(LoadedObject& object);
  void relocate(LoadedObject& root);
  bool isNew(const LoadedObject* object) const;

  LinkMap& links_;
  const int mode_;
  const std::size_t firstNew_;
  bool linked_ = false;
};

}  // namespace pyplex::loader::detail
