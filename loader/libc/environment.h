#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace pyplex::loader::detail {

/// A namespace's environment variables. No string or array that it has handed out is ever freed, so
/// readers need no lock, and are safe beside writers and after vfork.
class Environment {
 public:
  /// Without `initial`, it copies the host's.
  Environment(std::mutex& mutex, const std::optional<std::vector<std::string>>& initial);

  char* get(std::string_view name) const noexcept;

  /// This and put throw std::bad_alloc.
  void set(std::string_view name, std::string_view value, bool overwrite);
  /// Makes the caller's own NAME=VALUE string part of the environment.
  void put(char* entry);
  void unset(std::string_view name) noexcept;
  void clear() noexcept;

  /// The namespace's `environ`. Loaded code may point it at an array of its own, or at none.
  char** entries = nullptr;

 private:
  char* intern(std::string entry);
  void store(std::string_view name, char* entry);

  std::mutex& mutex_;  // the namespace's table mutex, which writers hold
  std::unordered_set<std::string> strings_;
  std::list<std::vector<char*>> arrays_;
};

}  // namespace pyplex::loader::detail
