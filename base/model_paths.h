// Telling from a path which kind of model it names, where both the runtime and the server must.
#pragma once

#include <filesystem>
#include <string_view>

namespace pyplex::base {

inline constexpr std::string_view kHubPrefix = "hf:";
inline constexpr std::string_view kModelScript = "model.py";
inline constexpr std::string_view kTritonConfig = "config.pbtxt";

/// Whether it is "hf:NAME", and no file has that name.
bool isHubName(const std::filesystem::path& path);
/// Whether the folder's model.py defines load(), or Triton's class. Any other model.py may be just
/// the source of a saved model that lies beside it.
bool hasModelScript(const std::filesystem::path& folder);
/// Whether it is all digits, as a version's folder is.
bool isVersionName(std::string_view name);
/// The file that Triton would run from a version's folder: a Python file with its class, or else a
/// .pt file if the folder above has a config.pbtxt. Empty if there is none.
std::filesystem::path tritonModelIn(const std::filesystem::path& folder);
/// Whether save_pretrained wrote the folder.
bool isPretrainedFolder(const std::filesystem::path& folder);
/// Whether the file's ending is one that weights are saved under.
bool hasWeightsEnding(const std::filesystem::path& file);
/// Whether an entry of a model's folder is no part of the model: it is hidden, a cache, or a Python
/// environment.
bool isBesideTheModel(const std::filesystem::path& entry);

}  // namespace pyplex::base
