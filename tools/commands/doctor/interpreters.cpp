// Starts one interpreter to see what it is made of, and works out how many more would fit.
#include <pyplex/pyplex.h>

#include <algorithm>

#include "base/resource_limits.h"
#include "tools/cli/listing.h"
#include "tools/commands/doctor/checks.h"
#include "tools/python_host/python_host.h"

namespace pyplex::tools {
namespace {

using base::Resources;

constexpr std::pair<const char*, std::uint64_t Resources::*> kCosts[] = {
    {"memory_bytes", &Resources::memory},
    {"mappings", &Resources::mappings},
    {"threads", &Resources::threads},
    {"descriptors", &Resources::descriptors}};

Value toValue(const Resources& cost, bool measured) {
  Value::Entries entries{{"measured", measured}};
  for (const auto& [name, member] : kCosts) entries.emplace_back(name, cost.*member);
  return Value::dict(std::move(entries));
}

Value librariesOf(const Interpreter& interpreter) {
  Value::Items items;
  for (const LoadedLibrary& library : loadedLibraries(interpreter)) {
    const Value reason = library.sharedBecause.empty() ? Value() : library.sharedBecause;
    items.push_back(Value::dict({{"path", library.path}, {"shared_because", reason}}));
  }
  return Value::list(std::move(items));
}

}  // namespace

void checkPython(Report& report, const InterpreterOptions& options) {
  report.beginStep("starting Python");
  const InterpreterManager manager(options);
  registerPythonModules(manager);
  const auto ask = [&](const InterpreterSession& session, const char* function, const Args& args) {
    return session.global("_pyplex_doctor", function)(args).toValue();
  };
  const InterpreterSession session = manager.acquire();
  report.set("python", ask(session, "describe_python", {}));
  report.set("libraries", librariesOf(session.interpreter()));

  report.beginStep("importing torch");
  try {
    report.set("torch", ask(session, "describe_torch", {}));
  } catch (const PythonError& error) {
    return report.addError("torch cannot be imported: " + error.summary() +
                           "\nIf the stock Python fails too, reinstall torch. PYPLEX_DEBUG=libs "
                           "shows where each library is looked for");
  }
  report.set("libraries", librariesOf(session.interpreter()));
  for (const Value& finding : ask(session, "advise", {report["torch"], report["gpu"]}).toList()) {
    report.addFinding(finding[0].toString(), finding[1].toString());
  }

  // Measure a second interpreter: the first also paid for what the process needs only once.
  report.beginStep("starting a second interpreter");
  const Resources before = base::resourcesInUse();
  manager.grow(1);
  ask(manager.allInstances().back().acquireSession(), "describe_torch", {});
  report.set("interpreter_cost", toValue(growth(before, base::resourcesInUse()), true));
  report.beginStep("shutting Python down");
}

void checkLimits(Report& report, std::size_t wanted) {
  if (report["interpreter_cost"].isNone()) {
    report.set("interpreter_cost", toValue(base::typicalInterpreter(true), false));
  }
  Resources cost;
  for (const auto& [name, member] : kCosts) cost.*member = report["interpreter_cost"][name].toInt();

  const std::vector<base::Limit> limits = base::currentLimits();
  Value::Items items;
  for (const base::Limit& limit : limits) {
    const std::size_t room = limit.fits(cost);
    items.push_back(Value::dict({{"name", limit.name},
                                 {"value", std::min<std::uint64_t>(limit.value, INT64_MAX)},
                                 {"interpreters", room > INT64_MAX ? Value() : room}}));
  }
  report.set("limits", Value::list(std::move(items)));
  report.set("interpreters_that_fit", interpretersThatFit(limits, cost));

  const std::size_t count = wanted > 0 ? wanted : report["cpu"]["usable_cores"].toInt();
  const std::string remedies = remediesFor(limits, cost, count);
  if (remedies.empty()) return;
  report.addFinding(wanted > 0 ? "error" : "warning",
                    "there is no room for " + counted(count, "interpreter") +
                        (wanted > 0 ? ". " : ", one for each core. ") + remedies);
}

}  // namespace pyplex::tools
