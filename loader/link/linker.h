// Opening and closing libraries, with their constructors and destructors. All throw LoadError.
#pragma once

#include "loader/link/link_map.h"

namespace pyplex::loader::detail {

/// dlopen on behalf of `caller`, in its namespace. Null only for RTLD_NOLOAD.
LoadedObject* openLibrary(const LoadedObject& caller, const std::string& name, int mode);
/// The same without constructors. Needs the load lock, unless no other thread knows the namespace.
LoadedObject* linkLibrary(const LoadedObject& caller, const std::string& name, int mode);

/// Loads what a new namespace's LD_PRELOAD lists, which may be null. It throws no LoadError.
void preloadLibraries(LinkMap& links, const char* list);

/// dlclose. Unloads whatever no open library needs any more.
void closeLibrary(LinkMap& links, void* handle);

/// Runs the destructors of every library, in the order of glibc's exit().
void runAllDestructors(LinkMap& links);

}  // namespace pyplex::loader::detail
