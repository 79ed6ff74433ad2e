#include "runtime/archive/layout.h"

#include <algorithm>
#include <utility>

#include "runtime/archive/format_error.h"
#include "runtime/archive/formats.h"

namespace pyplex::archive {
namespace {

/// The path with single forward slashes and no "." parts.
std::string cleanPath(std::string_view path) {
  const auto escapes = [&] {
    return FormatError("holds " + inQuotes(path) + ", a path that leaves its folder");
  };
  if (path.starts_with('/') || path.starts_with('\\')) throw escapes();
  std::string clean;
  for (std::size_t start = 0; start < path.size();) {
    const std::size_t end = std::min(path.find_first_of("/\\", start), path.size());
    const std::string_view part = path.substr(start, end - start);
    if (part == "..") throw escapes();
    if (!part.empty() && part != ".") clean.append(clean.empty() ? "" : "/").append(part);
    start = end + 1;
  }
  return clean;
}

struct Root {
  /// Empty, or ending in a slash.
  std::string_view folder;
  const Marker* marker;

  auto rank() const { return std::pair(std::count(folder.begin(), folder.end(), '/'), marker); }
};

/// The outermost folder with a marker. Deeper ones are resources that happen to have such a name.
Root findRoot(const std::vector<std::string>& paths) {
  std::vector<Root> roots;
  for (const std::string_view path : paths) {
    for (const Marker& marker : kMarkers) {
      if (!path.ends_with(marker.path)) continue;
      const std::string_view folder = path.substr(0, path.size() - marker.path.size());
      if (folder.empty() || folder.ends_with('/')) roots.push_back({folder, &marker});
    }
  }
  if (roots.empty()) {
    throw FormatError(std::string("holds no torch.package, TorchScript module or .pt2 export") +
                      kSeeDocs);
  }

  const Root best = *std::min_element(
      roots.begin(), roots.end(), [](const Root& a, const Root& b) { return a.rank() < b.rank(); });
  const auto bestDepth = best.rank().first;
  for (const Root& other : roots) {
    if (other.marker->kind && other.rank().first == bestDepth && other.folder != best.folder) {
      throw FormatError("holds several models, in " + inQuotes(best.folder) + " and " +
                        inQuotes(other.folder) + ": load one of them");
    }
  }
  return best;
}

/// Refuses a model that lacks a record without which torch cannot even start on it.
void checkComplete(const Layout& layout) {
  const auto has = [&](std::string_view prefix) {
    return std::any_of(layout.items.begin(), layout.items.end(),
                       [&](const Layout::Item& item) { return item.name.starts_with(prefix); });
  };
  if (layout.kind == PackageKind::Script || layout.kind == PackageKind::Pretrained) return;
  if (layout.kind != PackageKind::ExportedProgram) {
    if (!has(".data/version") && !has("version")) {
      throw FormatError("is incomplete: it has no 'version' record");
    }
    if (layout.kind == PackageKind::TorchScript && !has("data.pkl")) {
      throw FormatError("is incomplete: it has no 'data.pkl'");
    }
  } else if (!has("models/") && !has("serialized_exported_program.json") &&
             !has("data/aotinductor/")) {
    throw FormatError(
        std::string(
            "is a .pt2 archive that holds no exported program: save one with torch.export.save") +
        kSeeDocs);
  }
}

}  // namespace

Layout findLayout(const std::vector<Member>& members) {
  std::vector<std::string> paths;
  paths.reserve(members.size());
  for (const Member& member : members) paths.push_back(cleanPath(member.path));

  const Root root = findRoot(paths);
  if (!root.marker->kind) throw FormatError(std::string(kTorchSave) + kSeeDocs);

  Layout layout{*root.marker->kind, {}};
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (paths[i].size() > root.folder.size() && paths[i].starts_with(root.folder)) {
      layout.items.push_back({paths[i].substr(root.folder.size()), i});
    }
  }
  std::sort(layout.items.begin(), layout.items.end(),
            [](const auto& a, const auto& b) { return a.name < b.name; });
  const auto twin =
      std::adjacent_find(layout.items.begin(), layout.items.end(),
                         [](const auto& a, const auto& b) { return a.name == b.name; });
  if (twin != layout.items.end()) {
    throw FormatError("is corrupt: it holds " + inQuotes(twin->name) + " twice");
  }
  checkComplete(layout);
  return layout;
}

}  // namespace pyplex::archive
