// The protocol's URLs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pyplex::server {

enum class Endpoint : std::uint8_t {
  Unknown,
  Live,
  Ready,
  ModelReady,
  ServerMetadata,
  ModelMetadata,
  Metrics,
  ModelConfig,
  ModelStatistics,
  AllStatistics,
  Infer,
  Generate,
  GenerateStream,
  Index,
  Load,
  Unload,
  OpenAiEmbeddings,
  OpenAiModels,
  OpenAiModel,
};

/// Get includes HEAD.
enum class Method : std::uint8_t { Get, Post };

/// What a client needs: nothing; the token, if the server has one; or the token and --allow-load.
enum class Permission : std::uint8_t { None, Token, AllowLoad };

struct Route {
  Endpoint endpoint = Endpoint::Unknown;
  Method method = Method::Get;
  Permission permission = Permission::Token;
  std::string model{};
  /// Empty if the URL names none.
  std::string version{};
};

/// Ignores the query, and slashes that come doubled or at the end.
Route findRoute(std::string_view target);

}  // namespace pyplex::server
