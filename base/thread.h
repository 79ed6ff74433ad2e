// Threads whose stacks are deep enough for Python.
//
// Python expects a stack like a process's first, which may grow to `ulimit -s`. glibc gives other
// threads that much too, except under `ulimit -s unlimited`, which is usual on clusters: then they
// get only 2 MiB, and overflow it before Python's limit on recursion is reached.
#pragma once

#include <pthread.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace pyplex::base {

/// Whether `ulimit -s` is unlimited, and the calling thread has less stack than Python expects.
bool hasShortStack() noexcept;

/// Like std::thread, which cannot be given a stack size. Destroying it detaches the thread.
class Thread {
 public:
  Thread() = default;
  /// Throws std::system_error.
  template <typename Function, typename... Arguments>
  explicit Thread(Function function, Arguments... arguments) {
    auto body = [function = std::move(function), ... arguments = std::move(arguments)]() mutable {
      std::invoke(std::move(function), std::move(arguments)...);
    };
    using Body = decltype(body);
    auto owned = std::make_unique<Body>(std::move(body));
    const auto run = [](void* pointer) -> void* {
      (*std::unique_ptr<Body>(static_cast<Body*>(pointer)))();
      return nullptr;
    };
    start(run, owned.get());
    static_cast<void>(owned.release());  // the thread owns it now
  }
  Thread(Thread&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  Thread& operator=(Thread&& other) noexcept {
    handle_.swap(other.handle_);
    return *this;
  }
  ~Thread() { detach(); }

  bool joinable() const noexcept { return handle_.has_value(); }
  bool isCurrent() const noexcept { return handle_ == pthread_self(); }
  /// These two do nothing unless it is joinable.
  void join() noexcept;
  void detach() noexcept;

 private:
  void start(void* (*run)(void*), void* argument);

  std::optional<pthread_t> handle_;
};

}  // namespace pyplex::base
