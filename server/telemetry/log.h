// The log: one JSON object a line, on standard error. Any thread may write to it, and none
// waits for its reader: lines are dropped instead.
#pragma once

#include <pyplex/options.h>

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

namespace pyplex::server {

using LogField = std::pair<std::string_view, std::variant<std::string_view, std::int64_t, double>>;

std::optional<LogLevel> logLevelNamed(std::string_view name);
/// Call it before the first line. Throws std::system_error if the log's thread cannot start.
void startLog(LogLevel min);
/// Gives the reader a moment to take the last lines. Call it before the process ends.
void flushLog() noexcept;
std::uint64_t droppedLogLines() noexcept;

/// Empty text fields are left out, and very long ones lose their middle.
void log(LogLevel level, std::string_view event,
         std::initializer_list<LogField> fields = {}) noexcept;

/// Wraps a task for a thread that must go on, and has nobody else to tell of an exception.
template <typename Task>
auto loggingExceptions(Task task) {
  return [task = std::move(task)] {
    try {
      task();
    } catch (const std::exception& error) {
      log(LogLevel::Error, "internal_error", {{"error", error.what()}});
    }
  };
}

}  // namespace pyplex::server
