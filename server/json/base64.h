// Base64, in which JSON carries bytes that are not text.
#pragma once

#include <string>
#include <string_view>

namespace pyplex::server {

std::string toBase64(std::string_view bytes);
/// Accepts white space, the URL alphabet and missing padding. Throws a RequestError about `what`.
std::string fromBase64(std::string_view text, std::string_view what);

}  // namespace pyplex::server
