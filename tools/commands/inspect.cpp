// pyplex inspect: lists what a model file holds. _pyplex_inspect.py looks for its extern modules.
#include <pyplex/pyplex.h>

#include <algorithm>
#include <map>

#include "base/model_paths.h"
#include "tools/cli/json.h"
#include "tools/cli/listing.h"
#include "tools/cli/options.h"
#include "tools/commands/commands.h"
#include "tools/python_host/python_host.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

constexpr const char* kInspectDetails =
    R"(It checks the file as loading would, but runs none of its code, reads none of its pickles, and
imports none of the modules that it names.

Example:
  pyplex inspect resnet.pt --python venv/bin/python)";

using Files = std::vector<PackageContents::File>;

const char* nameOf(PackageKind kind) {
  switch (kind) {
    case PackageKind::TorchPackage:
      return "torch.package";
    case PackageKind::TorchScript:
      return "TorchScript";
    case PackageKind::ExportedProgram:
      return "torch.export";
    case PackageKind::Script:
      return "model.py";
    case PackageKind::Pretrained:
      return "Hugging Face";
  }
  __builtin_unreachable();
}

std::uint64_t sizeOf(const Files& files) {
  std::uint64_t total = 0;
  for (const auto& file : files) total += file.size;
  return total;
}

Value toValue(const Files& files) {
  Value::Items items;
  for (const auto& [name, size] : files) {
    items.push_back(Value::dict({{"name", name}, {"bytes", size}}));
  }
  return Value::list(std::move(items));
}

class InspectCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("inspect")
        ->description("List what a model file holds, without running it")
        ->footer(kInspectDetails);
    addModelPath(app, path_);
    addPython(app, options_);
    app.add_flag("--all", all_, "List every file, and not only the largest");
    app.add_flag("--json", json_, "Print JSON");
  }

  int run() override {
    reserveStandardOutput();
    contents_ = base::isHubName(path_)
                    ? inspectLoaded(InterpreterManager(options_).loadPackage(path_))
                    : inspectPackage(path_);
    std::string failure;
    try {
      if (!contents_.externModules.empty()) lookForModules();
    } catch (const Error& error) {
      failure = error.what();
    }
    printResult(json_ ? toJson(asValue(failure.empty()), JsonStyle::Indented) + "\n" : asText());
    if (!failure.empty()) throw Error("cannot look for the extern modules: " + failure);
    return 0;
  }

 private:
  void lookForModules() {
    const InterpreterManager manager(options_);
    registerPythonModules(manager);
    const InterpreterSession session = manager.acquire();
    const Obj lookFor = session.global("_pyplex_inspect", "look_for");
    for (const std::string& module : contents_.externModules) {
      modules_[lookFor({Value::bytes(module)}).toValue().toString()].push_back(module);
    }
    python_ = manager.options().python;
  }

  /// What `pyplex optimize` reported, or None.
  Value report() const {
    if (contents_.optimizationReport.empty()) return {};
    try {
      return fromJson(contents_.optimizationReport);
    } catch (const std::exception& error) {
      throw PackageError(path_ + " is corrupt: its report is not JSON: " + error.what());
    }
  }

  Value asValue(bool modulesWereSearched) {
    return Value::dict({{"kind", nameOf(contents_.kind)},
                        {"pickles", contents_.pickles},
                        {"weight_bytes", sizeOf(contents_.weights)},
                        {"weights", toValue(contents_.weights)},
                        {"other_files", toValue(contents_.otherFiles)},
                        {"extern_modules", contents_.externModules},
                        {"missing_modules", modulesWereSearched ? modules_["missing"] : Value()},
                        {"unknown_modules", modulesWereSearched ? modules_["unknown"] : Value()},
                        {"optimization", report()}});
  }

  void addFiles(Listing& listing, const char* label, Files files) const {
    constexpr std::size_t kMaxShown = 5;
    listing.add(label, sizeText(sizeOf(files)) + " in " + counted(files.size(), "file"));
    const std::size_t shown = all_ ? files.size() : std::min(kMaxShown, files.size());
    if (shown < files.size()) {
      std::stable_sort(files.begin(), files.end(),
                       [](const auto& a, const auto& b) { return a.size > b.size; });
    }
    for (std::size_t i = 0; i < shown; ++i) {
      listing.add("", "  " + files[i].name + " (" + sizeText(files[i].size) + ")");
    }
    if (shown < files.size()) listing.add("", "  and smaller ones, which --all lists");
  }

  std::string asText() {
    const bool isPackage = contents_.kind == PackageKind::TorchPackage;
    Listing listing;
    listing.add("Kind", nameOf(contents_.kind));
    if (isPackage) listing.addEach("Pickles", contents_.pickles);
    addFiles(listing, "Weights", contents_.weights);
    addFiles(listing, "Other files", contents_.otherFiles);
    if (isPackage) listing.add("Extern modules", joined(contents_.externModules));
    if (!python_.empty()) {
      listing.add("Python", python_);
      listing.add("Missing there", joined(modules_["missing"]));
    }
    if (!modules_["unknown"].empty()) {
      listing.add("Unknown", joined(modules_["unknown"]) +
                                 " (each has no file, but its installed parent may make it)");
    }
    if (const Value optimization = report(); !optimization.isNone()) {
      listing.addGap();
      const Value lines = optimization["text"];
      for (const Value& line : lines.toList()) listing.addLine(line.toString());
    }
    return listing.text();
  }

  std::string path_;
  InterpreterOptions options_;
  bool all_ = false;
  bool json_ = false;

  PackageContents contents_;
  /// The Python that was searched for the extern modules. Empty if none was.
  std::string python_;
  /// The extern modules, under "installed", "missing" and "unknown".
  std::map<std::string, std::vector<std::string>> modules_;
};

}  // namespace

std::unique_ptr<Command> makeInspectCommand() { return std::make_unique<InspectCommand>(); }

}  // namespace pyplex::tools
