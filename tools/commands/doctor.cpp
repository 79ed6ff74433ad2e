// pyplex doctor: checks a machine and a Python environment. The checks are in doctor/.
#include <pyplex/manager.h>

#include "tools/cli/json.h"
#include "tools/cli/options.h"
#include "tools/commands/commands.h"
#include "tools/commands/doctor/checks.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

constexpr const char* kDoctorDetails =
    R"(It starts two interpreters with torch, and reports on the CPU, the GPUs, Python, torch, their
libraries and the system's limits. The exit status is 1 if it finds an error, and 0 for warnings.

Example:
  pyplex doctor --python venv/bin/python -n 96)";

constexpr const char* kSections[] = {
    "version", "cpu",       "system",           "gpu",    "python",
    "torch",   "libraries", "interpreter_cost", "limits", "interpreters_that_fit"};

Value asValue(const Report& report) {
  Value::Entries entries;
  for (const char* section : kSections) entries.emplace_back(section, report[section]);
  entries.emplace_back("findings", Value::list(report.findings()));
  return Value::dict(std::move(entries));
}

class DoctorCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("doctor")
        ->description("Check this machine and a Python, and say what to fix")
        ->footer(kDoctorDetails);
    addPython(app, options_);
    addCount(app, "-n,--interpreters", wanted_, "How many must fit (default: one for each core)");
    app.add_flag("--all", all_, "List every library, with its path");
    app.add_flag("--json", json_, "Print JSON");
  }

  int run() override {
    reserveStandardOutput();
    // Measure an interpreter as it would be in a pool that has one for each core.
    options_.computeThreads = 1;
    Report report;
    report.set("version", version());
    checkMachine(report);
    report.runIsolated([&] { checkGpus(report); });
    report.runIsolated([&] { checkPython(report, options_); });
    checkLimits(report, wanted_);
    printResult(json_ ? toJson(asValue(report), JsonStyle::Indented) + "\n" : asText(report, all_));
    return report.hasErrors() ? 1 : 0;
  }

 private:
  InterpreterOptions options_;
  std::size_t wanted_ = 0;
  bool all_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> makeDoctorCommand() { return std::make_unique<DoctorCommand>(); }

}  // namespace pyplex::tools
