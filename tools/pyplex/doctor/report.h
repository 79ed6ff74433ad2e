// What the doctor has found so far. docs/cli.md describes the sections.
#pragma once

#include <pyplex/value.h>

#include <functional>
#include <map>
#include <string>

namespace pyplex::tools {

class Report {
 public:
  /// None until it is set.
  Value operator[](const std::string& section) const;
  void set(const std::string& section, const Value& value);

  /// An error is what keeps something from working. The message says what to do.
  void addError(const std::string& message) { addFinding("error", message); }
  void addWarning(const std::string& message) { addFinding("warning", message); }
  void addFinding(const std::string& severity, const std::string& message);
  const Value::Items& findings() const { return findings_; }
  bool hasErrors() const;

  /// Names what the examination is about to do, as in "importing torch", in case that fails.
  void beginStep(const std::string& step);

  /// Runs `examine` in a child process, and takes over what it adds. The doctor is called when
  /// things are broken, so an exception, a crash or a hang there becomes an error here.
  /// The calling process must have one thread.
  void examineApart(const std::function<void()>& examine);

 private:
  void record(const std::string& key, const Value& value);
  [[noreturn]] void runChild(int fd, const std::function<void()>& examine);

  std::map<std::string, Value> sections_;
  Value::Items findings_;
  /// In a child, where each record also goes, as a line of JSON.
  int parent_ = -1;
};

/// The whole report, for people. Private libraries are listed only if `all` is set.
std::string asText(const Report& report, bool all);

}  // namespace pyplex::tools
