// pyplex optimize: compiles a model's tensor code. The work is done by compiler/python.
#include <pyplex/pyplex.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "compiler/sources.h"
#include "tools/cli/model_options.h"
#include "tools/cli/options.h"
#include "tools/commands/commands.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

constexpr const char* kOptimizeDetails =
    R"(It runs the model on the examples, and compiles the largest modules that it can. The Python
around them stays Python. It needs a C++ compiler, but running the output does not. The output holds
the original model too, so it still runs, at the old speed, where the compiled code cannot.

Examples:
  pyplex optimize resnet.pt --input image.npy --output fast.pt
  pyplex optimize bert.pt --input ids.npy --example ids2.npy mask=mask2.npy --output fast.pt)";

Obj importCompiler(const InterpreterManager& manager, const InterpreterSession& session) {
  for (const auto& [path, text] : compiler::pythonSources()) {
    std::string name(path.substr(0, std::min(path.rfind("/__init__"), path.rfind('.'))));
    std::replace(name.begin(), name.end(), '/', '.');
    manager.registerModuleSource(name, std::string(text));
  }
  return session.global("_pyplex_compiler", "command");
}

Value nativeSources() {
  Value::Entries files;
  for (const auto& [path, text] : compiler::nativeSources()) {
    files.emplace_back(path.substr(path.rfind('/') + 1), text);
  }
  return Value::dict(std::move(files));
}

Value toValue(const std::vector<Inputs>& examples) {
  Value::Items items;
  for (const auto& [args, kwargs] : examples) {
    items.push_back(Value::list({Value::list(args), Value::dict({kwargs.begin(), kwargs.end()})}));
  }
  return Value::list(std::move(items));
}

class OptimizeCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("optimize")
        ->description("Compile a model's tensor code, for a file that runs faster")
        ->footer(kOptimizeDetails);
    model_.declare(app);
    app.add_option("--example", moreExamples_,
                   "All the inputs of one more call. Repeat it for more")
        ->type_name("[NAME=]FILE");
    app.add_option("-o,--output", output_, "The file to write")->type_name("FILE")->required();
    app.add_option("--device", device_, "Compile for a GPU, such as cuda:0")->type_name("DEVICE");
    addPython(app, options_);
    addComputeThreads(app, options_);
  }

  int run() override {
    OutputFile output(output_);
    if (output.isStandardOutput()) throw UsageError("--output needs a file");
    reserveStandardOutput();
    examples_.push_back(model_.readInputs());
    const bool hasNoInput = examples_[0].args.empty() && examples_[0].kwargs.empty();
    if (hasNoInput && !moreExamples_.empty()) examples_.clear();
    for (const auto& files : moreExamples_) examples_.push_back(readInputFiles(files));

    // It has no name, so nothing is left of it however the command ends.
    const std::unique_ptr<FILE, int (*)(FILE*)> draft(std::tmpfile(), std::fclose);
    if (!draft) throwSystemError("cannot make a temporary file");
    std::string report;
    try {
      report = compile(fileno(draft.get()));
      check(fileno(draft.get()));
    } catch (const PythonError& error) {
      if (error.type().ends_with(".Failure")) throw Error(model_.path() + ": " + error.message());
      if (error.type() != "KeyboardInterrupt") throw;
      // A shell stops its loop or script only if the command died of the signal.
      std::signal(SIGINT, SIG_DFL);
      std::raise(SIGINT);
      throw;
    }
    publish(fileno(draft.get()), output);
    printResult(report);
    return 0;
  }

 private:
  Package open(const InterpreterManager& manager, const std::string& path) const {
    const Package package = manager.loadPackage(path);
    return device_.empty() ? package : package.withPlacement({.device = device_});
  }

  /// Whether a file beside a model.py is what an earlier run of this command wrote.
  bool isOutput(const Package& package, const std::string& name) const {
    namespace fs = std::filesystem;
    const fs::path path = fs::absolute(package.name());
    std::error_code ignored;
    return package.kind() == PackageKind::Script &&
           fs::equivalent((fs::is_directory(path) ? path : path.parent_path()) / name, output_,
                          ignored);
  }

  /// Writes the optimised file to `fd`, and returns the report.
  std::string compile(int fd) {
    InterpreterOptions options = options_;
    options.runOnMainThread = true;
    options.installSignalHandlers = true;
    const InterpreterManager manager(options);
    const Package package = open(manager, model_.path());
    const ReplicatedObj model = model_.loadObject(package);
    for (Inputs& inputs : examples_) model_.convertInputs(manager, inputs);

    const InterpreterSession session = manager.acquire();
    const Obj optimizer = importCompiler(manager, session)
                              .attr("Optimizer")({session.fromMovable(model), model_.method(),
                                                  toValue(examples_), device_});
    for (std::size_t i = 0; i < examples_.size(); ++i) {
      try {
        optimizer.attr("try_example")({i});
      } catch (const PythonError& error) {
        if (error.type() == "KeyboardInterrupt") throw;
        model_.throwCallError(error, examples_[i]);
      }
    }
    const std::string report = optimizer.attr("compile")({nativeSources()}).toValue().toString();

    const PackageContents contents = inspectLoaded(package);
    std::vector<std::string> names;
    for (const auto& files : {contents.otherFiles, contents.weights}) {
      for (const PackageContents::File& file : files) {
        if (!isOutput(package, file.name)) names.push_back(file.name);
      }
    }
    const Obj read = session.fromFunction([package](const Args& args, const Kwargs&) {
      return Value::bytes(package.loadBinary("", args.at(0).toString()));
    });
    optimizer.attr("write")({fd, model_.pickleIn(package), names, read});
    return report;
  }

  /// Runs the file as a user will, in an interpreter that has not been used to compile it.
  void check(int fd) const {
    std::fputs("checking the result\n", stderr);
    const std::string draft = "/proc/self/fd/" + std::to_string(fd);
    InterpreterOptions options = options_;
    options.logger = [&](const LogRecord& record) {
      if (!record.message.starts_with(draft)) return;
      std::fprintf(stderr, "pyplex: %s%s\n", output_.c_str(),
                   record.message.c_str() + draft.size());
    };
    const InterpreterManager manager(options);
    const Package package = open(manager, draft);
    const ReplicatedObj optimized = model_.loadObject(package);
    const ReplicatedObj original = model_.loadObject(package);
    const InterpreterSession session = manager.acquire();
    importCompiler(manager, session)
        .attr("check")({session.fromMovable(optimized), session.fromMovable(original),
                        model_.method(), toValue(examples_), device_});
  }

  static void publish(int fd, OutputFile& output) {
    const auto size = static_cast<std::size_t>(lseek(fd, 0, SEEK_END));
    void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) throwSystemError("cannot read the temporary file");
    // From here on, an interruption would leave a file under a temporary name.
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
    output.stage({static_cast<const char*>(bytes), size});
    output.commit();
  }

  InterpreterOptions options_;
  ModelOptions model_;
  std::vector<std::vector<std::string>> moreExamples_;
  std::string output_;
  std::string device_;
  std::vector<Inputs> examples_;
};

}  // namespace

std::unique_ptr<Command> makeOptimizeCommand() { return std::make_unique<OptimizeCommand>(); }

}  // namespace pyplex::tools
