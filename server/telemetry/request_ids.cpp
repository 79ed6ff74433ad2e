#include "server/telemetry/request_ids.h"

#include <algorithm>

#include "base/text.h"

namespace pyplex::server {
namespace {

constexpr std::size_t kMaxIdBytes = 256;
constexpr std::size_t kVersionDigits = 2;
constexpr std::size_t kTraceIdDigits = 32;
constexpr std::size_t kParentIdDigits = 16;
constexpr std::size_t kFlagsDigits = 2;

bool isPrintable(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

bool isHex(std::string_view field, std::size_t digits) {
  return field.size() == digits && field.find_first_not_of("0123456789abcdef") == field.npos;
}

bool isNonZeroHex(std::string_view field, std::size_t digits) {
  return isHex(field, digits) && field.find_first_not_of('0') != field.npos;
}

bool isTraceParent(std::string_view rest) {
  const std::string_view version = base::takeUntil(rest, '-');
  return isHex(version, kVersionDigits) && version != "ff" &&
         isNonZeroHex(base::takeUntil(rest, '-'), kTraceIdDigits) &&
         isNonZeroHex(base::takeUntil(rest, '-'), kParentIdDigits) &&
         // A later version may add fields after the flags.
         isHex(version == "00" ? rest : base::takeUntil(rest, '-'), kFlagsDigits);
}

}  // namespace

void RequestIds::readHeader(std::string_view name, std::string_view value) {
  const auto isSafe = [&] { return value.size() <= kMaxIdBytes && isPrintable(value); };
  if (base::equalsIgnoringCase(name, "X-Request-Id") && isSafe()) request = value;
  if (base::equalsIgnoringCase(name, "traceparent") && isSafe() && isTraceParent(value)) {
    traceParent = value;
  }
}

std::string_view RequestIds::traceId() const noexcept {
  if (traceParent.empty()) return {};
  return {traceParent.data() + kVersionDigits + 1, kTraceIdDigits};
}

}  // namespace pyplex::server
