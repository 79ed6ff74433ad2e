// Finding a Python environment's parts, from the files alone.
#pragma once

#include <string>

namespace pyplex::detail {

struct PythonInstall {
  /// Absolute, with links kept, since that is how Python recognises a virtual environment.
  std::string executable;
  /// The program itself, in the installation that a virtual environment is made from.
  std::string baseExecutable;
  /// "3.13", or "3.14t" for a free-threaded build.
  std::string version;
  /// The shared libpython: a path, or a soname for the loader to search for.
  std::string library;

  bool isFreeThreaded() const { return version.ends_with('t'); }
  /// "cp313" or "cp314t".
  std::string abi() const;
  /// Whether the package is in the environment's usual folder. Python may find it elsewhere too.
  bool hasPackage(const std::string& name) const;
};

/// `name` is as in InterpreterOptions::python. Throws StartError, with the remedy.
PythonInstall findPython(const std::string& name);

/// The path of the bridge that was built for it. Throws StartError, with the remedy.
std::string findBridge(const PythonInstall& python);

/// The path that a file of ours has in the folder of the bridges.
std::string supportFile(const std::string& name);

}  // namespace pyplex::detail
