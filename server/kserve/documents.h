// The JSON that the endpoints other than inference answer with.
#pragma once

#include <string>
#include <vector>

#include "server/repository/model_manager.h"

namespace pyplex::server {

std::string serverMetadata();
std::string modelMetadata(const Model& model, const ModelManager::Versions& versions);
std::string modelConfiguration(const Model& model);
std::string modelStatistics(const ModelManager::Versions& versions);
std::string repositoryIndex(const std::vector<ModelManager::IndexEntry>& entries, bool onlyReady);

}  // namespace pyplex::server
