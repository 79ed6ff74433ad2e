#include "server/kserve/route.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace pyplex::server {
namespace {

struct RouteRule {
  /// The first star is a model, and the second a version.
  std::string_view pattern;
  Endpoint endpoint;
  Method method;
  Permission permission;
};

constexpr RouteRule kRoutes[] = {
    {"v2/models/*/infer", Endpoint::Infer, Method::Post, Permission::Token},
    {"v2/models/*/versions/*/infer", Endpoint::Infer, Method::Post, Permission::Token},
    {"v2/models/*/ready", Endpoint::ModelReady, Method::Get, Permission::None},
    {"v2/models/*/versions/*/ready", Endpoint::ModelReady, Method::Get, Permission::None},
    {"v2/models/*/generate", Endpoint::Generate, Method::Post, Permission::Token},
    {"v2/models/*/versions/*/generate", Endpoint::Generate, Method::Post, Permission::Token},
    {"v2/models/*/generate_stream", Endpoint::GenerateStream, Method::Post, Permission::Token},
    {"v2/models/*/versions/*/generate_stream", Endpoint::GenerateStream, Method::Post,
     Permission::Token},
    {"v2/models/*/config", Endpoint::ModelConfig, Method::Get, Permission::Token},
    {"v2/models/*/versions/*/config", Endpoint::ModelConfig, Method::Get, Permission::Token},
    {"v2/models/*/stats", Endpoint::ModelStatistics, Method::Get, Permission::Token},
    {"v2/models/*/versions/*/stats", Endpoint::ModelStatistics, Method::Get, Permission::Token},
    {"v2/models/stats", Endpoint::AllStatistics, Method::Get, Permission::Token},
    {"v2/models/*", Endpoint::ModelMetadata, Method::Get, Permission::Token},
    {"v2/models/*/versions/*", Endpoint::ModelMetadata, Method::Get, Permission::Token},
    {"v2/health/live", Endpoint::Live, Method::Get, Permission::None},
    {"v2/health/ready", Endpoint::Ready, Method::Get, Permission::None},
    {"v2", Endpoint::ServerMetadata, Method::Get, Permission::Token},
    {"v2/repository/index", Endpoint::Index, Method::Post, Permission::Token},
    {"v2/repository/models/*/load", Endpoint::Load, Method::Post, Permission::AllowLoad},
    {"v2/repository/models/*/unload", Endpoint::Unload, Method::Post, Permission::AllowLoad},
    {"v1/embeddings", Endpoint::OpenAiEmbeddings, Method::Post, Permission::Token},
    {"v1/models", Endpoint::OpenAiModels, Method::Get, Permission::Token},
    {"v1/models/*", Endpoint::OpenAiModel, Method::Get, Permission::Token},
    {"metrics", Endpoint::Metrics, Method::Get, Permission::Token},
};

std::string percentDecoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      const char* digits = text.data() + i + 1;
      unsigned char escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        i += 2;
      }
    }
    decoded.push_back(static_cast<char>(byte));
  }
  return decoded;
}

std::string_view takeSegment(std::string_view& path) {
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  return base::takeUntil(path, '/');
}

bool matches(std::string_view pattern, std::string_view path, Route& route) {
  while (!pattern.empty()) {
    const std::string_view wanted = takeSegment(pattern);
    const std::string_view segment = takeSegment(path);
    if (wanted == "*" ? segment.empty() : segment != wanted) return false;
    if (wanted != "*") continue;
    (route.model.empty() ? route.model : route.version) = percentDecoded(segment);
  }
  return takeSegment(path).empty();
}

}  // namespace

Route findRoute(std::string_view target) {
  std::string_view path = base::takeUntil(target, '?');
  // A request that was meant for a proxy starts with the scheme and the host.
  if (path.starts_with("http://") || path.starts_with("https://")) {
    takeSegment(path);
    takeSegment(path);
  }
  for (const auto& [pattern, endpoint, method, permission] : kRoutes) {
    if (Route route{endpoint, method, permission}; matches(pattern, path, route)) return route;
  }
  return {};
}

}  // namespace pyplex::server
