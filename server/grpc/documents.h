// The messages that the methods other than inference answer with. kserve/documents.h has the same
// as JSON.
#pragma once

#include <string>
#include <vector>

#include "server/repository/model_manager.h"

namespace pyplex::server {

std::string serverMetadataMessage();
std::string modelMetadataMessage(const Model& model, const Versions& versions);
std::string modelConfigMessage(const Model& model);
std::string statisticsMessage(const Versions& versions);
std::string indexMessage(const std::vector<ModelManager::IndexEntry>& entries, bool onlyReady);

}  // namespace pyplex::server
