#include "server/protocol/route.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "server/support/text.h"

namespace pyplex::server {
namespace {

// The first star is a model, and the second a version.
constexpr std::pair<std::string_view, Endpoint> kRoutes[] = {
    {"v2/models/*/infer", Endpoint::Infer},
    {"v2/models/*/versions/*/infer", Endpoint::Infer},
    {"v2/models/*/ready", Endpoint::ModelReady},
    {"v2/models/*/versions/*/ready", Endpoint::ModelReady},
    {"v2/models/*", Endpoint::ModelMetadata},
    {"v2/models/*/versions/*", Endpoint::ModelMetadata},
    {"v2/health/live", Endpoint::Live},
    {"v2/health/ready", Endpoint::Ready},
    {"v2", Endpoint::ServerMetadata},
    {"v2/repository/index", Endpoint::Index},
    {"v2/repository/models/*/load", Endpoint::Load},
    {"v2/repository/models/*/unload", Endpoint::Unload},
    {"metrics", Endpoint::Metrics},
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
  return takeUntil(path, '/');
}

bool matches(std::string_view pattern, std::string_view path, Route& route) {
  while (!pattern.empty()) {
    const std::string_view wanted = takeSegment(pattern);
    const std::string_view segment = takeSegment(path);
    if (wanted == "*" ? segment.empty() : segment != wanted) return false;
    if (wanted == "*")
      (route.model.empty() ? route.model : route.version) = percentDecoded(segment);
  }
  return takeSegment(path).empty();
}

}  // namespace

Route findRoute(std::string_view target) {
  std::string_view path = takeUntil(target, '?');
  // A request that was meant for a proxy starts with the scheme and the host.
  if (path.starts_with("http://")) {
    takeSegment(path);
    takeSegment(path);
  }
  for (const auto& [pattern, endpoint] : kRoutes) {
    if (Route route{endpoint}; matches(pattern, path, route)) return route;
  }
  return {};
}

}  // namespace pyplex::server
