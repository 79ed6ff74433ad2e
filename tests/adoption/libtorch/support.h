// What the two halves of the suite share.
#pragma once

#include <gtest/gtest.h>
#include <multipy/runtime/deploy.h>

#include <functional>
#include <string>

/// Marks each interpreter, in both of the ways that an environment can.
struct MarkingEnvironment : torch::deploy::Environment {
  const std::vector<std::string>& getExtraPythonPaths() override { return folders; }

  void configureInterpreter(torch::deploy::Interpreter* interpreter) override {
    auto session = interpreter->acquireSession();
    session.global("torch", "version").attr("__setattr__")({"mark", nextMark++});
  }

  std::vector<std::string> folders{"/extra/folder"};
  int nextMark = 10;
};

/// Two interpreters, started once for the whole program.
inline torch::deploy::InterpreterManager& shared() {
  static torch::deploy::InterpreterManager manager(2, std::make_shared<MarkingEnvironment>());
  return manager;
}

/// The message of the std::runtime_error that `body` throws.
inline std::string errorOf(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_ERROR(part, ...) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, part, errorOf([&] { __VA_ARGS__; }))
