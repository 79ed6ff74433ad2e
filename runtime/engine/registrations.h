// The modules and functions that the host has registered.
#pragma once

#include <pyplex/value.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace pyplex::detail {

/// A module's source if `function` is empty, else a function in that module.
struct Registration {
  std::string module;
  std::string source{};
  std::string name{};
  HostFunction function{};
  std::uint64_t version = 0;
};

/// Registering only adds to this list, so it never waits for an interpreter. Each interpreter
/// catches up before its next operation. Any thread may call it.
class Registrations {
 public:
  using List = std::vector<std::shared_ptr<const Registration>>;

  /// Replaces any registration of the same name. Throws InvalidArgument for a bad name or source.
  void add(Registration registration);
  /// Those that are newer than `version`, oldest first.
  List since(std::uint64_t version) const;
  /// Drops the functions, which may refer back to the manager.
  void clear() noexcept;

  std::uint64_t version() const noexcept { return version_.load(std::memory_order_acquire); }

 private:
  /// Guards registrations_.
  mutable std::mutex mutex_;
  List registrations_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace pyplex::detail
