// A model file, read once and shared by all of a manager's interpreters.
#pragma once

#include <pyplex/replicated_obj.h>
#include <pyplex/session.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace pyplex {

namespace detail {
struct PackageState;
}
struct PackageContents;

enum class PackageKind {
  TorchPackage,     ///< from torch.package.PackageExporter
  TorchScript,      ///< from torch.jit.save
  ExportedProgram,  ///< from torch.export.save (.pt2)
  Script,           ///< a model.py
  Pretrained,       ///< a Hugging Face model
};

/// Where a model's weights go, and in which type. See docs/reference/gpu.md.
struct Placement {
  /// As torch names it: "cuda:0", "cpu".
  std::string device;
  /// Converts the floating-point parameters and buffers to this type.
  std::optional<DType> dtype{};
  /// Shares the buffers as well as the parameters. Only for a model that never writes to them.
  bool shareBuffers = false;
  /// Moves each call's tensors to the device and converts them to `dtype`, and brings its results
  /// back to the CPU, in the type that the weights were saved in.
  bool moveInputsAndOutputs = false;
};

struct LoadOptions {
  /// The pickle, as "package/resource". Empty means the file's one model: see Package::loadModel.
  std::string pickle{};
  /// Calls eval() on each replica, for a model that was saved in training mode.
  bool eval = false;
  /// Runs on each replica after that.
  ReplicaSetUp setUp{};
  /// When to give up on the first replica with DeadlineExceeded. An interpreter that is added later
  /// gets at least as much time to load and warm its own.
  std::optional<Clock::time_point> deadline{};
  /// Told of each thing that the first replica's code changes for every model in its interpreter,
  /// such as "defines the operator ops::scale", even if the load then fails. Such a model needs a
  /// manager of its own.
  std::function<void(const std::string& effect)> onSideEffect{};
  /// Modules to import first, or libraries (.so) to load, for the operators that they register.
  std::vector<std::string> imports{};
  /// Lets a Hugging Face model run the Python code that comes with it.
  bool trustRemoteCode = false;
};

/// Any thread may use it. It holds a checked copy of the file, so the file may change or go.
/// What is loaded from it keeps that copy alive. Of a model.py or a Hugging Face model it holds
/// only the Python code: each replica reads the other files as it loads.
class Package {
 public:
  /// The path, or the name given with the bytes.
  const std::string& name() const noexcept;
  PackageKind kind() const noexcept;
  /// Its pickles, each as "package/resource", with dots between the package's parts.
  std::vector<std::string> pickles() const;

  /// The same file, but each model loaded from the result has one copy of its parameters on the
  /// device, which all its replicas use. That copy is not copy-on-write: a write to it reaches
  /// every replica. Each replica has buffers of its own. A set-up function runs after the move.
  Package withPlacement(Placement placement) const;

  /// Loads a pickle in one interpreter now, so that a fault shows here, and in the others when
  /// they first need it. Replicas share their weights, copy-on-write.
  ReplicatedObj loadPickle(std::string_view package, std::string_view resource,
                           ReplicaSetUp setUp = {}) const;

  /// Loads the file's one model: model/model.pkl, else the only pickle, or the module in a
  /// TorchScript or .pt2 file, or what the load() of a model.py returns.
  ReplicatedObj loadModel(ReplicaSetUp setUp = {}) const;

  /// Either of the two above, with more choices.
  ReplicatedObj load(const LoadOptions& options = {}) const;

  std::string loadText(std::string_view package, std::string_view resource) const;
  std::string loadBinary(std::string_view package, std::string_view resource) const;

  /// A session whose self() is that interpreter's torch.package.PackageImporter.
  InterpreterSession acquireSession() const;

 private:
  friend class InterpreterManager;
  friend PackageContents inspectLoaded(const Package& package);
  explicit Package(std::shared_ptr<detail::PackageState> state) noexcept;
  std::shared_ptr<detail::PackageState> state_;
};

}  // namespace pyplex
#pragma GCC visibility pop
