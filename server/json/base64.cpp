#include "server/json/base64.h"

#include <openssl/evp.h>

#include "server/errors.h"

namespace pyplex::server {
namespace {

/// OpenSSL counts in ints, so it gets this much at a time: whole groups of 3 bytes or of 4 digits.
constexpr std::size_t kBlockBytes = std::size_t{12} << 20;

/// Returns false if `convert` refuses a block.
template <typename Convert>
bool convertBlocks(std::string_view from, std::string& to, Convert convert) {
  std::size_t size = 0;
  for (std::size_t at = 0; at < from.size(); at += kBlockBytes) {
    const std::string_view block = from.substr(at, kBlockBytes);
    const int count = convert(reinterpret_cast<unsigned char*>(to.data() + size),
                              reinterpret_cast<const unsigned char*>(block.data()),
                              static_cast<int>(block.size()));
    if (count < 0) return false;
    size += static_cast<std::size_t>(count);
  }
  to.resize(size);
  return true;
}

}  // namespace

std::string toBase64(std::string_view bytes) {
  // OpenSSL adds a zero byte.
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  convertBlocks(bytes, text, EVP_EncodeBlock);
  return text;
}

std::string fromBase64(std::string_view text, std::string_view what) {
  std::string digits;
  digits.reserve(text.size() + 3);
  for (const char c : text) {
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') continue;
    digits.push_back(c == '-' ? '+' : c == '_' ? '/' : c);
  }
  while (digits.ends_with('=')) digits.pop_back();
  const std::size_t size = digits.size() * 3 / 4;
  // OpenSSL would read a '=' anywhere as a digit.
  const bool isWhole = digits.size() % 4 != 1 && digits.find('=') == std::string::npos;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  if (!isWhole || !convertBlocks(digits, bytes, EVP_DecodeBlock)) {
    throw RequestError(std::string(what) + " is not base64");
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace pyplex::server
