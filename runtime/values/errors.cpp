#include <pyplex/errors.h>

#include <utility>

#include "base/text.h"

namespace pyplex {
namespace {

std::string wholeText(const std::string& type, const std::string& message,
                      const std::string& traceback) {
  std::string text = message.empty() ? type : type + ": " + message;
  // With no frames, Python's traceback only repeats that line.
  if (!traceback.empty() && traceback != text + "\n") text += "\n" + traceback;
  while (!text.empty() && text.back() == '\n') text.pop_back();
  return text;
}

}  // namespace

std::string Error::summary() const {
  const auto* python = dynamic_cast<const PythonError*>(this);
  if (python == nullptr) {
    // It may end with the what() of the PythonError that caused it, as a StartError does.
    const std::string_view text = what();
    return std::string(text.substr(0, text.find("\nTraceback (most recent call last)")));
  }
  std::string_view message = base::trimmed(python->message());
  // TorchScript's message is a traceback, with the model's source, and then a line with the cause.
  if (message.find("Traceback of TorchScript") != std::string_view::npos) {
    message.remove_prefix(message.rfind('\n') + 1);
  }
  return (python->type() + (message.empty() ? "" : ": ")).append(message);
}

struct PythonError::Details {
  std::string type;
  std::string message;
  std::string traceback;
};

PythonError::PythonError(std::string type, std::string message, std::string traceback)
    : Error(wholeText(type, message, traceback)),
      details_(std::make_shared<Details>(
          Details{std::move(type), std::move(message), std::move(traceback)})) {}

const std::string& PythonError::type() const noexcept { return details_->type; }
const std::string& PythonError::message() const noexcept { return details_->message; }
const std::string& PythonError::traceback() const noexcept { return details_->traceback; }

}  // namespace pyplex
