// An environment with one more folder of Python packages.
#pragma once

#include <multipy/runtime/environment.h>
#include <multipy/runtime/interpreter.h>

#include <string>
#include <utility>

namespace torch::deploy {

/// Appends a folder to each interpreter's sys.path.
class PathEnvironment : public Environment {
 public:
  explicit PathEnvironment(std::string folder) : folder_(std::move(folder)) {}
  /// Null adds nothing, since programs pass what getenv returns.
  explicit PathEnvironment(const char* folder) : folder_(folder != nullptr ? folder : "") {}

  void configureInterpreter(Interpreter* interpreter) override {
    if (folder_.empty()) return;
    const pyplex::InterpreterSession session = interpreter->native().acquireSession();
    // A folder's name need not be UTF-8.
    const pyplex::Obj name = session.global("os", "fsdecode")({pyplex::Value::bytes(folder_)});
    session.global("sys", "path").attr("append")({name});
  }

 private:
  std::string folder_;
};

}  // namespace torch::deploy
