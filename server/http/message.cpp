#include "server/http/message.h"

#include <array>
#include <ctime>

#include "server/http/parser.h"

namespace pyplex::server {
namespace {

std::string_view currentDate() {
  thread_local std::time_t formatted = 0;
  thread_local std::array<char, 32> text{};
  if (const std::time_t now = std::time(nullptr); now != formatted) {
    tm parts{};
    std::strftime(text.data(), text.size(), "%a, %d %b %Y %T GMT", gmtime_r(&now, &parts));
    formatted = now;
  }
  return text.data();
}

}  // namespace

void Response::addHeader(std::string_view name, std::string_view value) {
  headers.append(name).append(": ").append(value).append("\r\n");
}

std::string Response::head(bool keepAlive, Framing framing) const {
  std::string text;
  text.reserve(192 + headers.size());
  text.append(kStart).append(std::to_string(static_cast<int>(status)));
  text.append(" ").append(reasonPhrase(status));
  text.append("\r\nDate: ").append(currentDate());
  text.append("\r\nContent-Type: ").append(contentType);
  if (framing == Framing::Length) {
    text.append("\r\nContent-Length: ").append(std::to_string(body.size()));
  } else if (framing == Framing::Chunks) {
    text.append("\r\nTransfer-Encoding: chunked");
  }
  text.append("\r\nConnection: ").append(keepAlive ? "keep-alive" : "close");
  text.append("\r\n").append(headers).append("\r\n");
  return text;
}

RequestError bodyTooLarge(std::string_view what, std::size_t limit) {
  return RequestError(std::string(what) + " is larger than the limit of " + std::to_string(limit) +
                          " bytes (--max-body-mib)",
                      ErrorKind::BodyTooLarge);
}

}  // namespace pyplex::server
