// The endpoints that call a model. Each returns at once, and reports any failure through `reply`.
#pragma once

#include <memory>

#include "server/service/service.h"

namespace pyplex::server {

/// /infer
void serveInference(const Service& service, std::shared_ptr<Model> model, Request request,
                    Reply reply);
/// /generate
void serveGeneration(const Service& service, std::shared_ptr<Model> model, Request request,
                     Reply reply);
/// /generate_stream
void serveEvents(const Service& service, std::shared_ptr<Model> model, Request request,
                 Reply reply);

}  // namespace pyplex::server
