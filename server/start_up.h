// Making the server independent of how it was started. Call these before any thread starts.
#pragma once

#include "server/options.h"

namespace pyplex::server {

/// Opens /dev/null in the place of each standard stream that is closed. Otherwise one of the
/// server's own pipes or sockets would get that number, and a model's `print` would write to it.
void openStandardStreams();

/// Makes absolute the paths in the options and in $PYTHONPATH, since a model's `os.chdir` moves the
/// whole process. Links are not followed, so that pointing one elsewhere can roll out a model.
void makePathsAbsolute(ServerOptions& options);

}  // namespace pyplex::server
