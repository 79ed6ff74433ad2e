#include "base/model_paths.h"

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <set>
#include <string>

#include "base/folders.h"
#include "base/text.h"

namespace pyplex::base {
namespace {

namespace fs = std::filesystem;

bool holdsAnyFile(const fs::path& folder, std::initializer_list<const char*> names) {
  return std::any_of(names.begin(), names.end(), [&](const char* name) {
    std::error_code ignored;
    return fs::is_regular_file(folder / name, ignored);
  });
}

template <typename Matches>
bool hasLine(const fs::path& file, Matches matches) {
  // Opening a pipe would wait for a writer.
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return false;
  std::ifstream script(file);
  for (std::string line; std::getline(script, line);) {
    if (matches(withoutByteOrderMark(line))) return true;
  }
  return false;
}

bool namesTritonClass(std::string_view line) {
  return (line.starts_with("class ") || line.starts_with("from ")) &&
         line.find(" TritonPythonModel") != std::string_view::npos;
}

}  // namespace

bool isHubName(const fs::path& path) {
  std::error_code ignored;
  return path.native().starts_with(kHubPrefix) && !fs::exists(path, ignored);
}

bool hasModelScript(const fs::path& folder) {
  return hasLine(folder / kModelScript, [](std::string_view line) {
    return line.starts_with("def load()") || namesTritonClass(line);
  });
}

bool isVersionName(std::string_view name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
}

fs::path tritonModelIn(const fs::path& folder) {
  if (!isVersionName(folder.filename().native())) return {};
  if (hasLine(folder / kModelScript, namesTritonClass)) return folder / kModelScript;
  if (hasModelScript(folder) || !holdsAnyFile(folder.parent_path(), {kTritonConfig.data()})) {
    return {};
  }
  // "default_model_filename" may give the file another name.
  std::set<fs::path> scripts;
  std::set<fs::path> saved;
  std::error_code ignored;
  for (const std::string& name : namesIn(folder, ignored)) {
    const fs::path path = folder / name;
    if (isBesideTheModel(path)) continue;
    if (path.extension() == ".pt") saved.insert(path);
    if (path.extension() == ".py" && hasLine(path, namesTritonClass)) scripts.insert(path);
  }
  if (!scripts.empty()) return *scripts.begin();
  if (saved.contains(folder / "model.pt")) return folder / "model.pt";
  return saved.size() == 1 ? *saved.begin() : fs::path();
}

bool isPretrainedFolder(const fs::path& folder) {
  return holdsAnyFile(folder, {"modules.json"}) ||
         (holdsAnyFile(folder, {"config.json"}) &&
          holdsAnyFile(folder, {"model.safetensors", "model.safetensors.index.json",
                                "pytorch_model.bin", "pytorch_model.bin.index.json"}));
}

bool hasWeightsEnding(const fs::path& file) {
  constexpr std::string_view kEndings[] = {".bin", ".ckpt", ".gguf", ".npz",        ".onnx",
                                           ".pt",  ".pt2",  ".pth",  ".safetensors"};
  return std::any_of(std::begin(kEndings), std::end(kEndings), [&](std::string_view ending) {
    return equalsIgnoringCase(file.extension().native(), ending);
  });
}

bool isBesideTheModel(const fs::path& entry) {
  const std::string name = entry.filename();
  return name.starts_with('.') || name == "__pycache__" || name == "node_modules" ||
         holdsAnyFile(entry, {"pyvenv.cfg", "conda-meta/history"});
}

}  // namespace pyplex::base
