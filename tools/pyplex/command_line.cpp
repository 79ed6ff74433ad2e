#include <pyplex/errors.h>
#include <pyplex/manager.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <list>

#include "tools/pyplex/command.h"

namespace pyplex::tools {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

// CLI11's own conversions read "010" as 8 and "-1" as a huge count, and accept "nan".

UsageError notA(const char* kind, const Syntax::Option& option, const std::string& text) {
  return UsageError(option.names + " needs a " + kind +
                    (option.allowsZero ? " from 0 up" : " above 0") + ", not '" + text + "'");
}

std::size_t parseCount(const Syntax::Option& option, const std::string& text) {
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error == std::errc() && *end == '\0' && (count > 0 || option.allowsZero)) return count;
  throw notA("whole number", option, text);
}

double parseAmount(const Syntax::Option& option, const std::string& text) {
  char* end = nullptr;
  const double amount = std::strtod(text.c_str(), &end);
  const bool isNumber = !text.empty() && *end == '\0' && std::isfinite(amount);
  if (isNumber && (option.allowsZero ? amount >= 0 : amount > 0)) return amount;
  throw notA("number", option, text);
}

class UsageFormatter : public CLI::Formatter {
 public:
  explicit UsageFormatter(std::string rest) : rest_(std::move(rest)) {}

  std::string make_usage(const CLI::App*, std::string name) const override {
    return "Usage: " + name + " [OPTIONS] " + rest_ + "\n";
  }

 private:
  std::string rest_;
};

class Subcommand final : public Syntax {
 public:
  /// A command that `isSole` is the program itself.
  Subcommand(CLI::App& parent, Command& command, bool isSole = false)
      : parent_(parent), command_(command), app_(isSole ? &parent : nullptr) {
    command.declare(*this);
  }

  const std::string& name() const { return app_->get_name(); }
  Command& command() const { return command_; }

  /// Moves what rest() asked for out of `arguments`, whose first is this subcommand's name.
  void takeRest(std::vector<std::string>& arguments) const {
    if (!rest_) return;
    std::size_t i = 1;
    while (i < arguments.size() && arguments[i].size() > 1 && arguments[i][0] == '-') {
      const std::string& word = arguments[i];
      const std::string key = word.substr(0, word[1] == '-' ? word.find('=') : 2);
      const CLI::Option* known = app_->get_option_no_throw(key);
      if (!known) break;
      i += key == word && known->get_items_expected_max() > 0 ? 2 : 1;
    }
    if (i >= arguments.size()) return;
    rest_->assign(arguments.begin() + static_cast<std::ptrdiff_t>(i), arguments.end());
    arguments.resize(i);
  }

  void describe(const std::string& name, const std::string& summary,
                const std::string& details) override {
    if (app_ == nullptr) app_ = parent_.add_subcommand(name);
    app_->name(name)->description(summary)->footer(details);
  }

  void positional(const std::string& name, const std::string& help, std::string& value) override {
    option({name, "", help}, value);
    app_->get_option(name)->required();
  }

  void flag(const std::string& names, const std::string& help, bool& value) override {
    app_->add_flag(names, value, help);
  }

  void option(const Option& option, std::string& value) override {
    add(option, [&value](const std::string& text) { value = text; });
  }

  void option(const Option& option, std::vector<std::string>& values) override {
    add(option, [&values](const std::string& text) { values.push_back(text); })->take_all();
  }

  void option(const Option& option, std::size_t& value) override {
    addNumber(option, value, parseCount);
  }

  void option(const Option& option, double& value) override {
    addNumber(option, value, parseAmount);
  }

  void rest(const std::string& usage, std::vector<std::string>& values) override {
    rest_ = &values;
    auto formatter = std::make_shared<UsageFormatter>(usage);
    formatter->column_width(parent_.get_formatter()->get_column_width());
    app_->formatter(std::move(formatter));
  }

 private:
  CLI::Option* add(const Option& option, const std::function<void(const std::string&)>& take) {
    const auto takeEach = [take](const CLI::results_t& texts) {
      for (const std::string& text : texts) take(text);
      return true;
    };
    return app_->add_option(option.names, takeEach, option.help)->type_name(option.valueName);
  }

  template <typename T>
  void addNumber(Option option, T& value, T (*parse)(const Option&, const std::string&)) {
    if (value > 0) option.help += " (default: " + CLI::detail::to_string(value) + ")";
    add(option, [&value, parse, option](const std::string& text) { value = parse(option, text); });
  }

  CLI::App& parent_;
  Command& command_;
  CLI::App* app_;
  std::vector<std::string>* rest_ = nullptr;
};

int report(const std::string& program, std::string message, int status) {
  message.erase(message.find_last_not_of('\n') + 1);
  if (status == kBadUsage) message += "\nSee '" + program + " --help'.";
  std::fprintf(stderr, "%s: %s\n", program.c_str(), message.c_str());
  return status;
}

void parse(CLI::App& app, std::vector<std::string>& arguments) {
  std::reverse(arguments.begin(), arguments.end());  // as CLI11 wants them
  app.parse(arguments);
}

int reportingFailures(CLI::App& app, const std::string& program, const std::function<int()>& run) {
  try {
    return run();
  } catch (const CLI::Success& helpOrVersion) {
    return app.exit(helpOrVersion);
  } catch (const CLI::ParseError& error) {
    return report(program, error.what(), kBadUsage);
  } catch (const UsageError& error) {
    return report(program, error.what(), kBadUsage);
  } catch (const std::bad_alloc&) {
    return report(program, "out of memory", kFailed);
  } catch (const std::exception& error) {
    return report(program, error.what(), kFailed);
  }
}

}  // namespace

int runSoleCommand(Command& command, std::vector<std::string> arguments) {
  CLI::App app;
  const Subcommand syntax(app, command, true);
  return reportingFailures(app, syntax.name(), [&] {
    parse(app, arguments);
    return command.run();
  });
}

int runCommandLine(const Commands& commands, std::vector<std::string> arguments) {
  CLI::App app("Runs PyTorch models and Python code on many interpreters in one process.",
               "pyplex");
  app.set_version_flag("--version", "pyplex " + std::string(version()));
  app.require_subcommand(0, 1);

  std::list<Subcommand> subcommands;
  const Subcommand* chosen = nullptr;
  std::string names;
  for (const auto& command : commands) {
    const Subcommand& subcommand = subcommands.emplace_back(app, *command);
    if (!arguments.empty() && arguments[0] == subcommand.name()) chosen = &subcommand;
    names += (names.empty() ? "" : ", ") + subcommand.name();
  }

  const std::string program = chosen ? "pyplex " + chosen->name() : "pyplex";
  return reportingFailures(app, program, [&] {
    if (chosen) {
      chosen->takeRest(arguments);
    } else if (!arguments.empty() && !arguments[0].starts_with('-')) {
      throw UsageError("'" + arguments[0] + "' is not one of the subcommands: " + names);
    }
    parse(app, arguments);
    if (!chosen) throw UsageError("start with one of the subcommands: " + names);
    return chosen->command().run();
  });
}

}  // namespace pyplex::tools
