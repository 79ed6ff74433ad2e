#pragma once

#include <exception>
#include <string>

#include "server/support/refusal.h"

namespace pyplex::server {

/// An exception, parted into what the client is told and what only the log gets.
struct Failure {
  Status status;
  std::string message;
  std::string traceback{};
};

Failure describeFailure(const std::exception& error);

}  // namespace pyplex::server
