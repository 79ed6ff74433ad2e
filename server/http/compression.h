// Compressed bodies.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "server/http/message.h"

namespace pyplex::server {

/// In order of preference. zstd is quickest, but tritonclient's asyncio client cannot decode it,
/// though aiohttp offers it on that client's behalf.
enum class Coding { Gzip, Deflate, Zstd };

/// Undoes the request's Content-Encoding. Throws RequestError if the body is damaged, or as soon
/// as it passes `limit` or the request's share of the budget.
void decompress(Request& request, std::size_t limit);

/// The first of our codings that an Accept-Encoding header allows.
std::optional<Coding> chooseCoding(std::string_view acceptEncoding);

void compress(Response& response, Coding coding);

}  // namespace pyplex::server
