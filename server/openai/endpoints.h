// The part of OpenAI's API that the server has: /v1/embeddings and /v1/models.
#pragma once

#include <string>

#include "server/service/service.h"

namespace pyplex::server {

/// Returns at once, and reports any failure through `reply`.
void serveEmbeddings(const Service& service, Request request, const Reply& reply);

std::string openAiModel(const Model& model);
/// Those that are loaded.
std::string openAiModels(const ModelManager& models);

}  // namespace pyplex::server
