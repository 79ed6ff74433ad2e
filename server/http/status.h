// The only place where a failure becomes an HTTP status.
#pragma once

#include <string_view>

#include "server/errors.h"
#include "server/http/message.h"

namespace pyplex::server {

Status statusOf(ErrorKind kind) noexcept;

/// {"error": message}. A 503 also says when to try again.
Response errorResponse(Status status, std::string_view message);
Response errorResponse(const Failure& failure);

}  // namespace pyplex::server
