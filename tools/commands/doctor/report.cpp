#include "tools/commands/doctor/report.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/file_descriptor.h"
#include "tools/cli/json.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

/// Enough for torch's first import from a slow network disk.
constexpr unsigned kCheckTimeoutSeconds = 300;

// A record's key is the name of a section, or one of these.
constexpr const char* kFinding = "finding";
constexpr const char* kStep = "step";

std::string describeExit(int status) {
  if (WIFEXITED(status)) return "exited with status " + std::to_string(WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  if (signal == SIGALRM) return "hung for " + std::to_string(kCheckTimeoutSeconds) + " seconds";
  return "died of signal " + std::to_string(signal) + " (" + strsignal(signal) + ")";
}

std::string remedyForExit(int status) {
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (signal == SIGILL) return "A library is built for a newer CPU: install a build for this one";
  if (signal == SIGKILL) return "That usually means too little memory: give it more";
  return "If the stock Python does the same, reinstall what failed. PYPLEX_DEBUG=libs shows each "
         "library as it loads";
}

}  // namespace

Value Report::operator[](const std::string& section) const {
  const auto found = sections_.find(section);
  return found != sections_.end() ? found->second : Value();
}

void Report::record(const std::string& key, const Value& value) {
  if (key == kFinding) {
    findings_.push_back(value);
  } else {
    sections_[key] = value;
  }
  if (parentFd_ >= 0) writeAll(parentFd_, toJson(Value::list({key, value})) + "\n");
}

void Report::set(const std::string& section, const Value& value) { record(section, value); }

void Report::beginStep(const std::string& step) { record(kStep, step); }

void Report::addFinding(const std::string& severity, const std::string& message) {
  record(kFinding, Value::dict({{"severity", severity}, {"message", message}}));
}

bool Report::hasErrors() const {
  return std::any_of(findings_.begin(), findings_.end(),
                     [](const Value& finding) { return finding["severity"] == "error"; });
}

void Report::runChild(int fd, const std::function<void()>& check) {
  parentFd_ = fd;
  std::signal(SIGALRM, SIG_DFL);
  alarm(kCheckTimeoutSeconds);
  try {
    check();
  } catch (const std::exception& error) {
    addError((*this)[kStep].toString() + " failed: " + error.what());
  }
  record(kStep, {});  // tells the parent that the child was not cut short
  _exit(0);
}

void Report::runIsolated(const std::function<void()>& check) {
  // Not a pipe, which a process that the child started could keep open.
  const base::FileDescriptor records(memfd_create("doctor", MFD_CLOEXEC));
  if (!records) throwSystemError("cannot create a memory file");
  beginStep("preparing");
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const pid_t child = fork();
  if (child < 0) throwSystemError("cannot start a process");
  if (child == 0) runChild(records.get(), check);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));

  std::string lines(static_cast<std::size_t>(lseek(records.get(), 0, SEEK_END)), '\0');
  if (pread(records.get(), lines.data(), lines.size(), 0) < 0) throwSystemError("cannot read back");
  for (std::size_t start = 0, end = 0; (end = lines.find('\n', start)) != lines.npos;
       start = end + 1) {
    const Value entry = fromJson(lines.substr(start, end - start));
    record(entry[0].toString(), entry[1]);
  }
  if (const Value step = (*this)[kStep]; !step.isNone()) {
    addError("the process " + describeExit(status) + " while " + step.toString() + ". " +
             remedyForExit(status));
  }
}

}  // namespace pyplex::tools
