// The inference server: KServe's Open Inference Protocol over HTTP. See docs/reference/http.md.
#pragma once

#include "server/options.h"

namespace pyplex::server {

/// Serves until SIGTERM or SIGINT, drains, and returns the exit status. It takes the process's
/// signals, and ends the process by itself if a model's code cannot be waited for.
/// Throws Error if it cannot start.
int serve(ServerOptions options);

}  // namespace pyplex::server
