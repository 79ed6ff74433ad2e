#include "server/http/parser.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/error.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <cstdint>

#include "base/text.h"

namespace pyplex::server {

namespace http = boost::beast::http;

namespace {

using ErrorCode = boost::beast::error_code;
using Text = boost::beast::string_view;

std::string_view view(Text text) { return {text.data(), text.size()}; }

void addToList(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ",").append(item);
}

RequestError headersTooLarge() {
  return RequestError("the request's headers, or a chunk's, are larger than the limit of " +
                          std::to_string(kMaxHeaderBytes) + " bytes",
                      ErrorKind::HeadersTooLarge);
}

}  // namespace

std::string_view reasonPhrase(Status status) {
  return view(http::obsolete_reason(static_cast<http::status>(status)));
}

class RequestParser::State final : public http::basic_parser<true> {
 public:
  explicit State(std::size_t limit) : maxBodyBytes(limit) {
    header_limit(kMaxHeaderBytes);
    body_limit(UINT64_MAX);
  }

  const std::size_t maxBodyBytes;
  Request request;
  std::size_t headBytes = 0;
  std::size_t bodyLength = 0;
  bool expectsContinue = false;
  bool isHttp10 = false;
  std::string echoedHeaders;

  void finishHead() {
    const RequestIds& ids = request.ids;
    if (!ids.request.empty()) echoedHeaders += "X-Request-Id: " + ids.request + "\r\n";
    if (!ids.traceParent.empty()) echoedHeaders += "traceparent: " + ids.traceParent + "\r\n";
    // With any other coding, we could not tell where the body ends.
    if (!transferCodings_.empty() &&
        !(chunked() && base::equalsIgnoringCase(transferCodings_, "chunked"))) {
      throw RequestError("the only Transfer-Encoding is chunked, not " +
                         base::inQuotes(transferCodings_));
    }
    bodyLength = content_length().value_or(0);
    if (bodyLength > maxBodyBytes) throw bodyTooLarge("the body", maxBodyBytes);
    request.body = Buffer(request.jsonLength.value_or(0));
  }

 private:
  void on_request_impl(http::verb, Text method, Text target, int version, ErrorCode&) override {
    request.method = view(method);
    request.target = view(target);
    isHttp10 = version == 10;
  }

  void on_field_impl(http::field field, Text name, Text text, ErrorCode&) override {
    if (is_header_done()) return;  // A trailer.
    const std::string_view value = view(text);
    if (field == http::field::authorization) {
      request.authorization = value;
    } else if (field == http::field::content_encoding) {
      addToList(request.contentEncoding, value);
    } else if (field == http::field::accept_encoding) {
      addToList(request.acceptEncoding, value);
    } else if (field == http::field::transfer_encoding) {
      addToList(transferCodings_, value);
    } else if (field == http::field::expect && !isHttp10) {
      expectsContinue = base::equalsIgnoringCase(value, "100-continue");
      if (!expectsContinue) {
        throw RequestError("cannot meet Expect: " + base::inQuotes(value),
                           ErrorKind::UnknownExpectation);
      }
    } else if (base::equalsIgnoringCase(view(name), "Inference-Header-Content-Length")) {
      const auto [end, error] =
          std::from_chars(text.begin(), text.end(), request.jsonLength.emplace());
      if (error != std::errc() || end != text.end()) {
        throw RequestError("Inference-Header-Content-Length must be a count, not " +
                           base::inQuotes(value));
      }
    } else {
      request.ids.readHeader(view(name), value);
    }
  }

  // A newer Boost sends trailers here. An older one lacks the function, so it has no `override`.
#ifdef __clang__
#pragma clang diagnostic ignored "-Winconsistent-missing-override"
#endif
  void on_trailer_field_impl(http::field, Text, Text, ErrorCode&) {}

  void on_chunk_header_impl(std::uint64_t size, Text, ErrorCode&) override {
    if (size > maxBodyBytes - request.body.size()) throw bodyTooLarge("the body", maxBodyBytes);
  }

  std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, ErrorCode&) override {
    request.body.append(view(bytes));
    return bytes.size();
  }

  // A body with a Content-Length never goes through Beast.
  std::size_t on_body_impl(Text, ErrorCode&) override { return 0; }
  void on_body_init_impl(const boost::optional<std::uint64_t>&, ErrorCode&) override {}
  void on_response_impl(int, Text, int, ErrorCode&) override {}
  void on_header_impl(ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}

  std::string transferCodings_;
};

RequestParser::RequestParser(std::size_t maxBodyBytes)
    : state_(std::make_unique<State>(maxBodyBytes)) {}

RequestParser::~RequestParser() = default;

std::size_t RequestParser::feed(std::string_view bytes) {
  State& state = *state_;
  if (bytes.empty() || isDone()) return 0;
  if (const std::size_t missing = missingBytes()) {
    state.request.body.prepare(missing);
    state.request.body.append(bytes.substr(0, missing));
    return std::min(missing, bytes.size());
  }

  const bool inHead = !hasHead();
  std::size_t used = 0;
  ErrorCode error;
  if (!state.got_some() && (bytes[0] == '\r' || bytes[0] == '\n')) {
    // Some clients follow a body with a line end.
    used = std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  } else if (!state.got_some() && bytes[0] == '\x16') {
    throw RequestError("this port speaks plain HTTP, not TLS");
  } else {
    used = state.put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
  }
  if (inHead) state.headBytes += used;
  const bool needsMore = error == http::error::need_more;
  if (error == http::error::header_limit || state.headBytes > kMaxHeaderBytes ||
      (needsMore && bytes.size() - used >= kMaxHeaderBytes)) {
    throw headersTooLarge();
  }
  if (error && !needsMore)
    throw RequestError("the request is not valid HTTP/1.1: " + error.message());
  if (inHead && hasHead()) state.finishHead();
  return used;
}

bool RequestParser::hasHead() const noexcept { return state_->is_header_done(); }

bool RequestParser::isDone() const noexcept {
  return hasHead() && (state_->chunked() ? state_->is_done() : missingBytes() == 0);
}

Request& RequestParser::request() noexcept { return state_->request; }
const std::string& RequestParser::echoedHeaders() const noexcept { return state_->echoedHeaders; }
bool RequestParser::keepsAlive() const noexcept { return state_->keep_alive(); }
bool RequestParser::expectsContinue() const noexcept { return state_->expectsContinue; }
bool RequestParser::acceptsChunks() const noexcept { return !state_->isHttp10; }

std::size_t RequestParser::missingBytes() const noexcept {
  return state_->bodyLength == 0 ? 0 : state_->bodyLength - state_->request.body.size();
}

}  // namespace pyplex::server
