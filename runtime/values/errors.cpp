#include <pyplex/errors.h>

#include <utility>

namespace pyplex {
namespace {

std::string summarize(const std::string& type, const std::string& message,
                      const std::string& traceback) {
  std::string text = message.empty() ? type : type + ": " + message;
  // With no frames, Python's traceback only repeats that line.
  if (!traceback.empty() && traceback != text + "\n") text += "\n" + traceback;
  while (!text.empty() && text.back() == '\n') text.pop_back();
  return text;
}

}  // namespace

struct PythonError::Details {
  std::string type;
  std::string message;
  std::string traceback;
};

PythonError::PythonError(std::string type, std::string message, std::string traceback)
    : Error(summarize(type, message, traceback)),
      details_(std::make_shared<Details>(
          Details{std::move(type), std::move(message), std::move(traceback)})) {}

const std::string& PythonError::type() const noexcept { return details_->type; }
const std::string& PythonError::message() const noexcept { return details_->message; }
const std::string& PythonError::traceback() const noexcept { return details_->traceback; }

}  // namespace pyplex
