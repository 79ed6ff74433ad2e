// Reading and writing whole files. Each failure is an Error that names the file and the cause.
#pragma once

#include <string>
#include <string_view>

namespace pyplex::tools {

/// Throws "<action>: <what errno says>".
[[noreturn]] void throwSystemError(const std::string& action);

/// Reads a file or a pipe to its end. "-" is standard input.
std::string readFile(const std::string& path);

/// Writes all of `bytes`. Returns 0, or the errno that stopped it.
int writeAll(int fd, std::string_view bytes) noexcept;

/// Keeps standard output for the command's result: from now on, whatever else writes to it
/// (a model's print calls) goes to standard error.
void reserveStandardOutput();
/// Writes to the real standard output.
void printResult(std::string_view text);

/// A file that appears whole or not at all. A pipe, a device or standard output ("-") cannot be
/// replaced, so those are written in place, on commit.
class OutputFile {
 public:
  /// Checks that the file could be written, and creates nothing yet.
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& path() const noexcept { return path_; }
  /// The absolute path of what commit() replaces. Empty if it is written in place.
  const std::string& target() const noexcept { return target_; }
  bool isStandardOutput() const noexcept { return isStandardOutput_; }

  /// Writes the contents under a temporary name.
  void stage(std::string_view contents);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::string target_;
  std::string temporary_;
  /// What commit() will write in place.
  std::string pendingContents_;
  bool isStandardOutput_ = false;
};

}  // namespace pyplex::tools
