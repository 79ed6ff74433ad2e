// The protocol's URLs.
#pragma once

#include <string>
#include <string_view>

namespace pyplex::server {

enum class Endpoint {
  Unknown,
  Live,
  Ready,
  ModelReady,
  ServerMetadata,
  ModelMetadata,
  Metrics,
  Infer,
  Index,
  Load,
  Unload,
};

struct Route {
  Endpoint endpoint = Endpoint::Unknown;
  std::string model{};
  /// Empty if the URL names none.
  std::string version{};

  bool takesPost() const noexcept { return endpoint >= Endpoint::Infer; }
  bool isProbe() const noexcept {
    return endpoint >= Endpoint::Live && endpoint <= Endpoint::ModelReady;
  }
};

/// Ignores the query, and slashes that come doubled or at the end.
Route findRoute(std::string_view target);

}  // namespace pyplex::server
