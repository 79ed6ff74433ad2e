#include "server/start_up.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <system_error>

#include "base/model_paths.h"

namespace pyplex::server {
namespace {

namespace fs = std::filesystem;

/// An empty path stays empty, since it stands for an option that was not given.
void makeAbsolute(std::string& path) {
  if (!path.empty()) path = fs::absolute(path);
}

void makePythonAbsolute(std::string& python) {
  const char* variable = std::getenv("PYPLEX_PYTHON");
  if (python.empty() && variable != nullptr) python = variable;
  if (python.find('/') != std::string::npos) return makeAbsolute(python);
  // A bare name means a program on PATH, and only otherwise an environment in this folder.
  if (std::error_code ignored; fs::exists(python, ignored)) python = resolvePython(python);
}

/// Each interpreter reads the variable as it starts, and a replacement may start at any time.
void makePythonPathAbsolute() {
  const char* variable = std::getenv("PYTHONPATH");
  if (variable == nullptr || *variable == '\0') return;
  std::istringstream folders(std::string(variable) + ':');
  std::string absolute;
  for (std::string folder; std::getline(folders, folder, ':');) {
    // To Python, an empty entry is the working directory.
    absolute +=
        (absolute.empty() ? "" : ":") + fs::absolute(folder.empty() ? "." : folder).native();
  }
  setenv("PYTHONPATH", absolute.c_str(), 1);
}

}  // namespace

void openStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() takes the lowest free number, which is this one.
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot open /dev/null");
    }
  }
}

void makePathsAbsolute(ServerOptions& options) {
  makeAbsolute(options.repository);
  TlsOptions& tls = options.tls;
  for (std::string* path : {&tls.certificate, &tls.key, &tls.clientAuthorities})
    makeAbsolute(*path);
  for (auto& [name, path] : options.models) {
    if (!base::isHubName(path)) makeAbsolute(path);
  }
  makePythonAbsolute(options.pool.python);
  makePythonPathAbsolute();
}

}  // namespace pyplex::server
