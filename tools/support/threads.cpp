#include "tools/support/threads.h"

#include <pyplex/errors.h>

#include <exception>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace pyplex::tools {

void runOnThreads(std::size_t count, const std::function<void(std::size_t index)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  std::mutex gate;
  std::error_code cannotStart;

  const auto body = [&](std::size_t index) {
    if (const std::lock_guard passing(gate); cannotStart) return;
    try {
      work(index);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  };
  {
    const std::lock_guard closed(gate);
    try {
      for (std::size_t index = 0; index < count; ++index) threads.emplace_back(body, index);
    } catch (const std::system_error& error) {
      cannotStart = error.code();
    }
  }
  for (std::thread& thread : threads) thread.join();

  if (cannotStart) {
    throw Error("cannot start " + std::to_string(count) + " threads: " + cannotStart.message());
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace pyplex::tools
