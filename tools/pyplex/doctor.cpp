// pyplex doctor: checks a machine and a Python environment. Its parts are in doctor/.
#include <pyplex/manager.h>

#include "tools/pyplex/command.h"
#include "tools/pyplex/doctor/examinations.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/pyplex/json.h"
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
  void declare(Syntax& syntax) override {
    syntax.describe("doctor", "Check this machine and a Python, and say what to fix",
                    kDoctorDetails);
    declarePython(syntax, options_);
    syntax.option({"-n,--interpreters", "N", "How many must fit (default: one for each core)"},
                  wanted_);
    syntax.flag("--all", "List every library, with its path", all_);
    syntax.flag("--json", "Print JSON", json_);
  }

  int run() override {
    reserveStandardOutput();
    // As in a pool with an interpreter for each core.
    options_.computeThreads = 1;
    Report report;
    report.set("version", version());
    examineMachine(report);
    report.examineApart([&] { examineGpus(report); });
    report.examineApart([&] { examinePython(report, options_); });
    examineLimits(report, wanted_);
    printResult(json_ ? toJson(asValue(report), true) : asText(report, all_));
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
