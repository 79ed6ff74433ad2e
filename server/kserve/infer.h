// The infer endpoint.
#pragma once

#include <cstddef>
#include <memory>

#include "base/task_queue.h"
#include "server/http/message.h"
#include "server/repository/model.h"

namespace pyplex::server {

/// Takes one inference request from its body to its reply, which also reports any failure. It
/// returns at once. Small requests are parsed here and answered from the interpreter's thread,
/// with no further hand-over. Whatever would hold up either thread goes to `workers`.
void serveInference(std::shared_ptr<Model> model, Request request, Reply reply,
                    base::TaskQueue& workers, std::size_t maxBodyBytes);

}  // namespace pyplex::server
