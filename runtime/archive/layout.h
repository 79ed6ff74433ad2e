// Finds the model among a container's members, by their names alone.
#pragma once

#include <pyplex/package.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/archive/container.h"

namespace pyplex::archive {

/// A file that shows its folder to be the root of something that torch saved.
struct Marker {
  std::string_view path;
  /// Empty for torch.save, whose output we cannot run.
  std::optional<PackageKind> kind;
};

/// Records that we add to a model that is a folder, so that `pyplex optimize` can zip it. The first
/// holds the name of the Python file that has load(), and the second is empty.
inline constexpr std::string_view kScriptMarker = ".pyplex-script";
inline constexpr std::string_view kPretrainedMarker = ".pyplex-pretrained";
/// A record that we add to a model from a Triton repository. It holds "NAME/VERSION/FILE".
inline constexpr std::string_view kTritonRecord = ".pyplex-triton";

/// If a folder has several markers, the first in this table decides its kind.
inline constexpr Marker kMarkers[] = {
    {kScriptMarker, PackageKind::Script},
    {kPretrainedMarker, PackageKind::Pretrained},
    {".data/extern_modules", PackageKind::TorchPackage},
    {"constants.pkl", PackageKind::TorchScript},
    {"archive_format", PackageKind::ExportedProgram},
    {"serialized_exported_program.json", PackageKind::ExportedProgram},  // up to torch 2.7
    {"data.pkl", std::nullopt},
};

struct Layout {
  struct Item {
    /// The path below the model's root.
    std::string name;
    std::size_t member;
  };
  PackageKind kind;
  /// Sorted by name.
  std::vector<Item> items;
};

/// torch puts everything in one folder, but re-zipping can remove that or add others around it.
/// Members outside the root are left out. Throws FormatError.
Layout findLayout(const std::vector<Member>& members);

}  // namespace pyplex::archive
