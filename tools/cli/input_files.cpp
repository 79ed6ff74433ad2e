#include "tools/cli/input_files.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "tools/cli/json.h"
#include "tools/support/files.h"
#include "tools/support/npy.h"

namespace pyplex::tools {
namespace {

Value linesOf(std::string_view text) {
  if (!base::isUtf8(text)) throw Error("it is not UTF-8");
  Value::Items lines;
  for (text = base::withoutByteOrderMark(text); !text.empty();) {
    std::string_view line = base::takeUntil(text, '\n');
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.emplace_back(line);
  }
  return Value::list(std::move(lines));
}

}  // namespace

Value readInput(const std::string& path) {
  const std::string ending = std::filesystem::path(path).extension();
  const auto endsIn = [&](std::string_view one) { return base::equalsIgnoringCase(ending, one); };
  constexpr std::string_view kImages[] = {".bmp", ".gif", ".jpeg", ".jpg",
                                          ".png", ".tif", ".tiff", ".webp"};
  if (std::ranges::any_of(kImages, endsIn)) return Value::list({Value::bytes(readFile(path))});
  if (!endsIn(".txt") && !endsIn(".json")) return readNpy(path);
  const std::string text = readFile(path);
  if (text.starts_with("\x93NUMPY")) return readNpy(path);
  try {
    return endsIn(".txt") ? linesOf(text) : fromJson(text);
  } catch (const std::exception& error) {
    throw Error("cannot read " + path + ": " + error.what());
  }
}

}  // namespace pyplex::tools
