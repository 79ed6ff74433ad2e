// What the tests of the public API share.
#pragma once

#include <gtest/gtest.h>
#include <pyplex/pyplex.h>

#include <chrono>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <vector>

namespace pyplex::testing {

using namespace std::chrono_literals;

/// One compute thread, whatever the machine, so that calls run on the caller's thread.
inline InterpreterOptions optionsFor(std::size_t interpreters) {
  InterpreterOptions options;
  options.interpreters = interpreters;
  options.computeThreads = 1;
  return options;
}

/// Two interpreters with torch, started once for the whole program.
inline const InterpreterManager& torchManager() {
  static const InterpreterManager manager([] {
    InterpreterOptions options = optionsFor(2);
    options.imports = {"torch"};
    return options;
  }());
  return manager;
}

/// In each interpreter, runs `code` and takes what it names `f`.
inline ReplicatedObj define(const InterpreterManager& manager, const std::string& code) {
  return manager.replicate([code](InterpreterSession& session) {
    const Obj names = session.eval("{'__name__': 'test'}");
    session.global("builtins", "exec")({code, names});
    return names["f"];
  });
}

/// Waits for something that another thread does. The limit only keeps a failure from hanging.
inline bool eventually(const std::function<bool()>& condition) {
  const auto limit = Clock::now() + 60s;
  while (!condition()) {
    if (Clock::now() > limit) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

/// Runs `body(i)` on `count` threads at once, and throws what any of them throws.
inline void onThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) threads.push_back(std::async(std::launch::async, body, i));
  for (std::future<void>& thread : threads) thread.get();
}

template <typename Exception>
::testing::AssertionResult throws(const std::function<void()>& body, const std::string& part) {
  try {
    body();
  } catch (const Exception& error) {
    if (std::string(error.what()).find(part) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "'" << part << "' is not in: " << error.what();
  } catch (const std::exception& error) {
    return ::testing::AssertionFailure() << "another class was thrown: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace pyplex::testing

/// The statement throws that class, with `part` in its message.
#define EXPECT_ERROR(Exception, part, ...) \
  EXPECT_TRUE(::pyplex::testing::throws<Exception>([&] { __VA_ARGS__; }, part))
