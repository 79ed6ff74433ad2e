#include "server/http/compression.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <new>

#include "base/text.h"

namespace pyplex::server {
namespace {

constexpr std::array<std::string_view, 3> kNames{"gzip", "deflate", "zstd"};
constexpr std::size_t kStep = 65536;
// Added to zlib's window size, these ask for a gzip wrapper, and for either kind of wrapper.
constexpr int kGzipWrapper = 16;
constexpr int kAnyWrapper = 32;

std::optional<Coding> codingNamed(std::string_view name) {
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (base::equalsIgnoringCase(name, kNames[i])) return static_cast<Coding>(i);
  }
  return base::equalsIgnoringCase(name, "x-gzip") ? std::optional(Coding::Gzip) : std::nullopt;
}

/// The decompressed body, which stays within its own limit and the budget of all bodies.
class Output {
 public:
  Output(Request& request, std::size_t limit)
      : share_(request.share), limit_(limit), buffer_(request.jsonLength.value_or(0)) {}

  /// Room for kStep bytes.
  char* prepare() { return buffer_.prepare(kStep); }
  void commit(std::size_t count) {
    buffer_.commit(count);
    if (buffer_.size() > limit_) throw bodyTooLarge("the decompressed body", limit_);
    share_.growTo(buffer_.size());
  }
  Buffer take() noexcept { return std::move(buffer_); }

 private:
  BodyBudget::Share& share_;
  const std::size_t limit_;
  Buffer buffer_;
};

[[noreturn]] void refuseDamaged(const char* cause) {
  throw RequestError(std::string("cannot decompress the body as its Content-Encoding says: ") +
                     cause);
}

void inflateInto(Output& output, std::string_view input) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kAnyWrapper) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  int status = Z_OK;
  while (status != Z_STREAM_END || !input.empty()) {
    // Several gzip streams in a row are a valid gzip file.
    if (status == Z_STREAM_END) inflateReset(&stream);
    const auto offered = static_cast<uInt>(std::min<std::size_t>(input.size(), UINT_MAX));
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(output.prepare());
    stream.avail_out = kStep;
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      refuseDamaged(stream.msg != nullptr ? stream.msg : "it is truncated");
    }
    input.remove_prefix(offered - stream.avail_in);
    output.commit(kStep - stream.avail_out);
  }
}

void unzstdInto(Output& output, std::string_view bytes) {
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                        ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
  while (true) {
    ZSTD_outBuffer room{output.prepare(), kStep, 0};
    const std::size_t unfinished = ZSTD_decompressStream(context.get(), &room, &input);
    if (ZSTD_isError(unfinished)) refuseDamaged(ZSTD_getErrorName(unfinished));
    output.commit(room.pos);
    if (input.pos < input.size) continue;
    if (unfinished == 0) return;
    if (room.pos < room.size) refuseDamaged("it is truncated");
  }
}

std::string deflated(std::string_view input, int windowBits) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, windowBits, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, deflateEnd);
  std::string output(deflateBound(&stream, input.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  stream.avail_out = static_cast<uInt>(output.size());
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) throw std::bad_alloc();
  output.resize(stream.total_out);
  return output;
}

std::string zstdCompressed(std::string_view input) {
  std::string output(ZSTD_compressBound(input.size()), '\0');
  const std::size_t size =
      ZSTD_compress(output.data(), output.size(), input.data(), input.size(), 1);
  if (ZSTD_isError(size)) throw std::bad_alloc();
  output.resize(size);
  return output;
}

}  // namespace

void decompress(Request& request, std::size_t limit) {
  const std::string& name = request.contentEncoding;
  if (name.empty() || base::equalsIgnoringCase(name, "identity") || request.body.size() == 0)
    return;
  const std::optional<Coding> coding = codingNamed(name);
  if (!coding) {
    throw RequestError(
        "Content-Encoding must be gzip, deflate or zstd, and is " + base::inQuotes(name),
        ErrorKind::UnknownEncoding);
  }
  Output output(request, limit);
  (coding == Coding::Zstd ? unzstdInto : inflateInto)(output, request.body.view());
  request.body = output.take();
}

std::optional<Coding> chooseCoding(std::string_view acceptEncoding) {
  std::optional<Coding> best;
  while (!acceptEncoding.empty()) {
    std::string_view item = base::takeUntil(acceptEncoding, ',');
    const std::optional<Coding> coding = codingNamed(base::trimmed(base::takeUntil(item, ';')));
    const bool hasZeroWeight = !item.empty() && item.find_first_of("123456789") == item.npos;
    if (coding && !hasZeroWeight && (!best || coding < best)) best = coding;
  }
  return best;
}

void compress(Response& response, Coding coding) {
  // zlib counts in 32 bits.
  if (response.body.size() > INT_MAX) return;
  response.body =
      coding == Coding::Zstd
          ? zstdCompressed(response.body)
          : deflated(response.body, MAX_WBITS + (coding == Coding::Gzip) * kGzipWrapper);
  response.addHeader("Content-Encoding", kNames[static_cast<std::size_t>(coding)]);
}

}  // namespace pyplex::server
