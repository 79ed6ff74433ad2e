#include "server/telemetry/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <string>

#include "server/json/writer.h"

namespace pyplex::server {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames{"debug", "info", "warning", "error"};
constexpr std::size_t kMaxFieldBytes = 16384;

std::atomic<LogLevel> minLevel{LogLevel::Info};

std::string timestamp() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm parts{};
  gmtime_r(&now.tv_sec, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T.", &parts);
  return text.data() + std::to_string(1000 + now.tv_nsec / 1'000'000).substr(1) + "Z";
}

std::string shortened(std::string_view text) {
  if (text.size() <= kMaxFieldBytes) return std::string(text);
  return std::string(text.substr(0, kMaxFieldBytes / 2))
      .append(" [...] ")
      .append(text.substr(text.size() - kMaxFieldBytes / 2));
}

}  // namespace

std::optional<LogLevel> logLevelNamed(std::string_view name) {
  for (std::size_t i = 0; i < kLevelNames.size(); ++i) {
    if (kLevelNames[i] == name) return static_cast<LogLevel>(i);
  }
  return std::nullopt;
}

void setLogLevel(LogLevel min) noexcept { minLevel = min; }

void log(LogLevel level, std::string_view event, std::initializer_list<LogField> fields) noexcept {
  if (level < minLevel.load(std::memory_order_relaxed)) return;
  try {
    JsonWriter json;
    json.beginObject().key("time").string(timestamp());
    json.key("level").string(kLevelNames[static_cast<std::size_t>(level)]);
    json.key("event").string(event);
    for (const auto& [name, value] : fields) {
      if (const auto* text = std::get_if<std::string_view>(&value)) {
        if (!text->empty()) json.key(name).string(shortened(*text));
      } else if (const auto* count = std::get_if<std::int64_t>(&value)) {
        json.key(name).number(*count);
      } else {
        json.key(name).number(std::get<double>(value));
      }
    }
    const std::string line = json.endObject().take() + "\n";
    std::fwrite(line.data(), 1, line.size(), stderr);
  } catch (const std::bad_alloc&) {
    // A lost line must not fail the request that it is about.
    return;
  }
}

}  // namespace pyplex::server
