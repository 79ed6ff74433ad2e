// What the doctor has found so far. docs/reference/cli.md describes the sections.
#pragma once

#include <pyplex/value.h>

#include <functional>
#include <map>
#include <string>

namespace pyplex::tools {

class Report {
 public:
  /// None for a section that has not been set.
  Value operator[](const std::string& section) const;
  void set(const std::string& section, const Value& value);

  /// An error is a fault that stops something from working. Every message says what to do.
  void addError(const std::string& message) { addFinding("error", message); }
  void addWarning(const std::string& message) { addFinding("warning", message); }
  void addFinding(const std::string& severity, const std::string& message);
  const Value::Items& findings() const { return findings_; }
  bool hasErrors() const;

  /// Names what a check does next, such as "importing torch", for the error if that step fails.
  void beginStep(const std::string& step);

  /// Runs `check` in a child process, and copies what it adds into this report. People run the
  /// doctor when things are broken, so the child's exception, crash or hang becomes an error here.
  /// The calling process must have one thread.
  void runIsolated(const std::function<void()>& check);

 private:
  void record(const std::string& key, const Value& value);
  [[noreturn]] void runChild(int fd, const std::function<void()>& check);

  std::map<std::string, Value> sections_;
  Value::Items findings_;
  /// In a child, the file to which each record is also written, as a line of JSON, for the parent.
  int parentFd_ = -1;
};

/// The whole report, for people. Private libraries are listed only if `all` is set.
std::string asText(const Report& report, bool all);

}  // namespace pyplex::tools
