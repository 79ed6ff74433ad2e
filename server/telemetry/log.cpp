#include "server/telemetry/log.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>
#include <string>

#include "server/json/writer.h"
#include "server/telemetry/line_writer.h"

namespace pyplex::server {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames{"debug", "info", "warning", "error"};
constexpr std::size_t kMaxFieldBytes = 16384;
constexpr std::chrono::seconds kFlushTimeout{2};

std::atomic<LogLevel> minLevel{LogLevel::Info};
std::atomic<LineWriter*> output{nullptr};
/// The lines dropped since the last one that was not. The next line marks the gap.
std::atomic<std::int64_t> unreportedDrops{0};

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

std::string formatLine(LogLevel level, std::string_view event,
                       std::initializer_list<LogField> fields) {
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
  return json.endObject().take() + "\n";
}

}  // namespace

std::optional<LogLevel> logLevelNamed(std::string_view name) {
  for (std::size_t i = 0; i < kLevelNames.size(); ++i) {
    if (kLevelNames[i] == name) return static_cast<LogLevel>(i);
  }
  return std::nullopt;
}

void startLog(LogLevel min) {
  minLevel = min;
  if (output == nullptr) output = new LineWriter(STDERR_FILENO);
}

void flushLog() noexcept {
  if (const LineWriter* writer = output) writer->flush(base::fromNow(kFlushTimeout));
}

std::uint64_t droppedLogLines() noexcept {
  const LineWriter* writer = output;
  return writer != nullptr ? writer->dropped() : 0;
}

void log(LogLevel level, std::string_view event, std::initializer_list<LogField> fields) noexcept {
  LineWriter* writer = output;
  if (writer == nullptr || level < minLevel.load(std::memory_order_relaxed)) return;
  try {
    std::string text = formatLine(level, event, fields);
    const std::int64_t gap = unreportedDrops.exchange(0);
    if (gap > 0) text.insert(0, formatLine(LogLevel::Error, "log_lines_dropped", {{"count", gap}}));
    if (!writer->write(std::move(text))) unreportedDrops += gap + 1;
  } catch (const std::bad_alloc&) {
    // A lost line must not fail the request that it is about.
    return;
  }
}

}  // namespace pyplex::server
