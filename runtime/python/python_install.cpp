#include "runtime/python/python_install.h"

#include <dlfcn.h>
#include <pyplex/errors.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>
#include <sstream>

#include "base/folders.h"
#include "runtime/python/elf_file.h"
#include "runtime/python/python_wrapper.h"

namespace pyplex::detail {
namespace {

namespace fs = std::filesystem;

bool isFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  return error ? path : real;
}

/// The names in a folder, sorted, without the hidden ones. Empty if it cannot be read.
std::set<std::string> namesIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (std::string& name : base::namesIn(folder, ignored)) {
    if (name[0] != '.') names.insert(std::move(name));
  }
  return names;
}

/// Fixed as the library loads, since the path may be relative to the working directory of then.
const fs::path& bridgeFolder() {
  static const fs::path& folder = *new fs::path([] {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&findBridge), &self);
    return resolved(self.dli_fname != nullptr ? self.dli_fname : "").parent_path() / "pyplex";
  }());
  return folder;
}
__attribute__((constructor)) void fixBridgeFolder() { bridgeFolder(); }

fs::path findExecutable(const std::string& name) {
  if (name.find('/') == std::string::npos) {
    const char* path = std::getenv("PATH");
    std::istringstream folders(path != nullptr ? path : "/usr/local/bin:/usr/bin");
    for (std::string folder; std::getline(folders, folder, ':');) {
      const fs::path candidate = fs::path(folder) / name;
      if (isFile(candidate) && access(candidate.c_str(), X_OK) == 0) return fs::absolute(candidate);
    }
  }
  const fs::path given = fs::absolute(name).lexically_normal();
  for (const fs::path& candidate : {given, given / "bin/python", given / "bin/python3"}) {
    if (isFile(candidate)) return candidate;
  }
  throw StartError("there is no Python at '" + name +
                   "'. Name an environment's executable with the option `python`, or with "
                   "PYPLEX_PYTHON");
}

/// "3.13t" from "python3.13t", and empty from any other form of name.
std::string versionIn(std::string_view name) {
  constexpr std::string_view kStart = "python3.";
  if (!name.starts_with(kStart)) return {};
  std::string_view minor = name.substr(kStart.size());
  if (minor.ends_with('t')) minor.remove_suffix(1);
  const bool numeric = !minor.empty() && minor.size() <= 3 &&
                       minor.find_first_not_of("0123456789") == std::string_view::npos;
  return numeric ? std::string(name.substr(kStart.size() - 2)) : std::string();
}

/// From the executable's name, or else from the one library folder beside it.
std::string versionOf(const fs::path& executable) {
  const fs::path prefix = executable.parent_path().parent_path();
  if (const std::string named = versionIn(executable.filename().native()); !named.empty()) {
    // A free-threaded Python also goes by the name without the "t".
    const fs::path landmark = "python" + named + "/os.py";
    const bool isOwnName = isFile(prefix / "lib" / landmark) || isFile(prefix / "lib64" / landmark);
    return !isOwnName && namesIn(prefix / "lib").contains("python" + named + "t") ? named + "t"
                                                                                  : named;
  }
  if (!executable.filename().native().starts_with("python")) return {};
  std::vector<std::string> versions;
  for (const std::string& name : namesIn(prefix / "lib")) {
    if (!versionIn(name).empty()) versions.push_back(versionIn(name));
  }
  return versions.size() == 1 ? versions[0] : std::string();
}

/// A virtual environment made with --copies has no link to follow, only "home" in pyvenv.cfg.
fs::path baseOf(const fs::path& real, const std::string& version) {
  std::ifstream config(real.parent_path().parent_path() / "pyvenv.cfg");
  for (std::string line; std::getline(config, line);) {
    const std::size_t start = line.find('/');
    if (!line.starts_with("home") || start == std::string::npos) continue;
    const fs::path home = line.substr(start, line.find_last_not_of(" \r") + 1 - start);
    return resolved(home / ("python" + version));
  }
  return real;
}

std::string findLibrary(const PythonInstall& python, const ElfSummary& program) {
  const fs::path prefix = fs::path(python.baseExecutable).parent_path().parent_path();
  std::vector<fs::path> folders{prefix / "lib", prefix / "lib64"};
  for (const std::string& name : namesIn(prefix / "lib")) {
    if (name.find("-linux-") != std::string::npos) folders.push_back(prefix / "lib" / name);
  }
  const std::string stem = "libpython" + python.version + ".so";
  for (const fs::path& folder : folders) {
    for (const fs::path& path : {folder / (stem + ".1.0"), folder / stem}) {
      const std::optional<ElfSummary> library = summarizeElf(path);
      if (library && library->architecture == program.architecture) return path;
    }
  }
  for (const std::string& name : program.needed) {
    if (name.starts_with(stem)) return name;
  }
  throw StartError(python.executable + " has no shared library " + stem + " under " +
                   prefix.string() + ". On Debian and Ubuntu, install libpython" + python.version +
                   ". With pyenv, reinstall with PYTHON_CONFIGURE_OPTS=--enable-shared. From "
                   "source, configure with --enable-shared");
}

}  // namespace

std::string PythonInstall::abi() const { return "cp3" + version.substr(2); }

bool PythonInstall::hasPackage(const std::string& name) const {
  const fs::path lib = fs::path(executable).parent_path().parent_path() / "lib";
  return isFile(lib / ("python" + version) / "site-packages" / name / "__init__.py") ||
         isFile(lib / "python3/dist-packages" / name / "__init__.py");
}

PythonInstall findPython(const std::string& name) {
  PythonInstall python;
  python.executable = findExecutable(name);
  std::optional<ElfSummary> program = summarizeElf(python.executable);
  if (!program) {
    python.executable = askWrapperForPython(python.executable);
    program = summarizeElf(python.executable);
  }
  if (program && program->architecture != ownArchitecture()) {
    throw StartError("cannot use " + python.executable + ": it is built for " +
                     program->architecture + ", and this process is " + ownArchitecture());
  }
  const fs::path real = resolved(python.executable);
  python.version = versionOf(real);
  if (!program || python.version.empty()) {
    throw StartError(python.executable + " is not a CPython 3 executable");
  }
  if (std::stoi(python.version.substr(2)) < 10) {
    throw StartError(python.executable + " is Python " + python.version +
                     ", and pyplex needs 3.10 or later");
  }
  python.baseExecutable = baseOf(real, python.version);
  if (!isFile(python.baseExecutable)) {
    throw StartError(python.executable + " is a virtual environment of " + python.baseExecutable +
                     ", which no longer exists. Create the environment again");
  }
  python.library = findLibrary(python, *program);
  return python;
}

std::string supportFile(const std::string& name) { return bridgeFolder() / name; }

std::string findBridge(const PythonInstall& python) {
  const fs::path path = bridgeFolder() / ("bridge-" + python.abi() + ".so");
  if (isFile(path)) return path;
  std::string built;
  for (const std::string& name : namesIn(bridgeFolder())) {
    if (name.starts_with("bridge-")) built += (built.empty() ? "" : ", ") + name;
  }
  throw StartError(
      "pyplex was not built for " + python.executable + ": there is no " + path.string() +
      (built.empty() ? "" : ", only " + built) + ". Run `scripts/build --python " +
      python.executable +
      "`, or add it to CMake's PYPLEX_PYTHONS. Or install pyplex with that Python's pip");
}

}  // namespace pyplex::detail
