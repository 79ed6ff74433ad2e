#include "tools/cli/options.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "tools/cli/command.h"

namespace pyplex::tools {
namespace {

bool parseNumber(const std::string& text, std::size_t& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0';
}

bool parseNumber(const std::string& text, double& number) {
  char* end = nullptr;
  number = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0' && std::isfinite(number) && number >= 0;
}

template <typename Number>
CLI::Option* addNumber(CLI::App& app, const std::string& names, Number& number, std::string help,
                       Zero zero) {
  if (number > 0) help += " (default: " + CLI::detail::to_string(number) + ")";
  const auto parse = [&number, names, zero](const std::string& text) {
    if (parseNumber(text, number) && (number > 0 || zero == Zero::Allowed)) return;
    throw UsageError(names + (std::is_integral_v<Number> ? " needs a whole" : " needs a") +
                     (zero == Zero::Allowed ? " number from 0 up" : " number above 0") + ", not '" +
                     text + "'");
  };
  return app.add_option_function<std::string>(names, parse, help);
}

}  // namespace

CLI::Option* addCount(CLI::App& app, const std::string& names, std::size_t& count,
                      const std::string& help, Zero zero) {
  return addNumber(app, names, count, help, zero)->type_name("N");
}

CLI::Option* addSeconds(CLI::App& app, const std::string& names, double& seconds,
                        const std::string& help, Zero zero) {
  return addNumber(app, names, seconds, help, zero)->type_name("SECONDS");
}

CLI::Option* addRepeatable(CLI::App& app, const std::string& names,
                           std::vector<std::string>& values, const std::string& help) {
  const auto store = [&values](const CLI::results_t& texts) {
    values = texts;
    return true;
  };
  return app.add_option(names, store, help)->take_all();
}

void addCodeOptions(CLI::App& app, std::vector<std::string>& imports, bool& trustRemoteCode) {
  addRepeatable(app, "--import", imports,
                "A module or a library that registers a model's operators. Repeatable")
      ->type_name("MODULE");
  app.add_flag("--trust-remote-code", trustRemoteCode,
               "Let a Hugging Face model run the code that comes with it");
}

void addModelPath(CLI::App& app, std::string& path) {
  app.add_option("MODEL", path,
                 "A model.py, hf:NAME, a torch.package, a TorchScript file or a .pt2")
      ->type_name("")
      ->required();
}

void addPython(CLI::App& app, InterpreterOptions& options) {
  app.add_option("--python", options.python,
                 "The Python to run (default: $PYPLEX_PYTHON, else the one built for)")
      ->type_name("EXE");
}

void addComputeThreads(CLI::App& app, InterpreterOptions& options) {
  addCount(app, "--compute-threads", options.computeThreads,
           "Each call's threads for torch (default: an equal share of the cores)");
}

void addSessions(CLI::App& app, InterpreterOptions& options) {
  addCount(app, "--sessions", options.sessionsPerInterpreter,
           "How many calls each interpreter runs at once, on one GIL")
      ->type_name("K");
}

void addPoolOptions(CLI::App& app, InterpreterOptions& options) {
  addCount(app, "-n,--interpreters", options.interpreters, "How many interpreters to start");
  addPython(app, options);
  addComputeThreads(app, options);
}

}  // namespace pyplex::tools
