// The JSON that the endpoints other than inference answer with.
#pragma once

#include <string>
#include <vector>

#include "server/models/registry.h"

namespace pyplex::server {

std::string serverMetadata();
std::string modelMetadata(const Model& model, const Registry::Versions& versions);
std::string repositoryIndex(const std::vector<Registry::IndexEntry>& entries, bool onlyReady);

}  // namespace pyplex::server
