#include "common/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace baton {
namespace {

// A command reads the environment exactly if its help ends with this.
constexpr char kEnvironmentNote[] =
    "A flag that is not given is read from the environment: --some-flag from\n"
    "BATON_SOME_FLAG. A switch takes true or false; an empty value is none.\n"
    "None stands for --force, --local, --kubernetes or a worker's --gpus.";

// The two keys' variables are read by ChooseSecret, which quotes no value. One
// that was exported long ago must not lift a guard or choose what is changed.
constexpr std::string_view kWithoutVariable[] = {
    "help", "version", "api-key", "admin-key", "force", "local", "kubernetes"};

bool HasVariable(const CLI::App& command, const std::string& name) {
  // BATON_GPUS is a count, which a worker would take for the number of a GPU.
  if (name == "gpus") return command.get_name() == "autoscale";
  return std::ranges::count(kWithoutVariable, name) == 0;
}

// A flag's value in the environment.
struct Setting {
  CLI::App* command;
  CLI::Option* option;
  std::string variable;
  std::string value;
};

void FindSettings(CLI::App& command, bool inherited,
                  std::vector<Setting>& settings) {
  const bool reads = inherited || command.get_footer() == kEnvironmentNote;
  if (reads) command.footer(kEnvironmentNote);
  for (CLI::Option* option : command.get_options()) {
    if (!reads || option->get_lnames().empty()) continue;
    const std::string& name = option->get_lnames().front();
    if (!HasVariable(command, name)) continue;
    const std::string variable =
        "BATON_" +
        absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
    const char* value = std::getenv(variable.c_str());
    if (value != nullptr && *value != '\0') {
      settings.push_back({&command, option, variable, value});
    }
  }
  for (CLI::App* child : command.get_subcommands(nullptr)) {
    FindSettings(*child, reads, settings);
  }
}

bool TakesValue(const CLI::Option& option) {
  return option.get_items_expected_max() > 0;
}

// CLI11's own envname() will not do: its errors name only the flag, and since
// 2.4 it passes over a value that fails its check.
void Apply(const Setting& setting) {
  if (!setting.command->parsed() || setting.option->count() > 0) return;
  std::string value = setting.value;
  if (!TakesValue(*setting.option)) {
    bool on = false;
    if (!absl::SimpleAtob(value, &on)) {
      throw CLI::ValidationError(setting.variable,
                                 "'" + value + "' is neither true nor false");
    }
    value = on ? "true" : "false";
  }
  try {
    setting.option->add_result(value);
    setting.option->run_callback();
  } catch (const CLI::ParseError& error) {
    throw CLI::ValidationError(setting.variable, error.what());
  }
}

// CLI11 tells them only in the type's name, as in "TEXT:{auto,cpu}".
std::vector<std::string> ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos || !type.ends_with('}')) return {};
  return absl::StrSplit(type.substr(open + 1, type.size() - open - 2), ',');
}

// Where a command line has got to.
class Position {
 public:
  explicit Position(const CLI::App& command) : command_(&command) {}

  void Pass(const std::string& word) {
    if (std::exchange(awaiting_value_, nullptr) != nullptr) return;
    if (word.starts_with('-')) {
      const CLI::Option* option = command_->get_option_no_throw(word);
      if (option != nullptr && TakesValue(*option)) awaiting_value_ = option;
      return;
    }
    for (const CLI::App* child : command_->get_subcommands(nullptr)) {
      if (child->get_name() != word) continue;
      *this = Position(*child);
      return;
    }
    ++positionals_;
  }

  std::vector<std::string> Candidates(const std::string& typed) const {
    if (awaiting_value_ != nullptr) return ChoicesOf(*awaiting_value_);
    if (!typed.starts_with('-')) return Words();
    const size_t equals = typed.find('=');
    if (equals == std::string::npos) return FlagNames();
    const CLI::Option* option =
        command_->get_option_no_throw(typed.substr(0, equals));
    if (option == nullptr) return {};
    std::vector<std::string> choices = ChoicesOf(*option);
    for (std::string& choice : choices) choice.insert(0, typed, 0, equals + 1);
    return choices;
  }

 private:
  std::vector<std::string> FlagNames() const {
    std::vector<std::string> names;
    for (const CLI::Option* option : command_->get_options()) {
      for (const std::string& name : option->get_lnames()) {
        names.push_back("--" + name);
      }
    }
    return names;
  }

  std::vector<std::string> Words() const {
    int skipped = 0;
    for (const CLI::Option* option : command_->get_options()) {
      if (option->get_positional() && skipped++ == positionals_) {
        return ChoicesOf(*option);
      }
    }
    std::vector<std::string> names;
    for (const CLI::App* child : command_->get_subcommands(nullptr)) {
      names.push_back(child->get_name());
    }
    return names.empty() ? FlagNames() : names;
  }

  const CLI::App* command_;
  const CLI::Option* awaiting_value_ = nullptr;
  int positionals_ = 0;
};

}  // namespace

Flags::Flags(const std::string& program, const std::string& description)
    : app_(std::make_shared<CLI::App>(description, program)) {
  app_->set_version_flag("--version", program + " " + Version());
  app_->option_defaults()->always_capture_default()->take_last();
  app_->failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::string(error.what()) + " (see --help)\n";
  });
}

Flags::Flags(std::shared_ptr<CLI::App> app) : app_(std::move(app)) {}

Flags Flags::Subcommand(const std::string& name,
                        const std::string& description) {
  app_->require_subcommand(1);
  return Flags({app_, app_->add_subcommand(name, description)});
}

bool Flags::chosen() const { return app_->parsed(); }

void Flags::Add(const std::string& name, std::string& target,
                const std::string& help) {
  app_->add_option(name, target, help);
}

void Flags::AddRequired(const std::string& name, std::string& target,
                        const std::string& help) {
  app_->add_option(name, target, help)->required();
}

void Flags::AddChoice(const std::string& name, std::string& target,
                      const std::vector<std::string>& choices,
                      const std::string& help) {
  app_->add_option(name, target, help)->check(CLI::IsMember(choices));
}

void Flags::AddList(const std::string& name, std::vector<std::string>& target,
                    const std::string& help) {
  app_->add_option(name, target, help)
      ->delimiter(',')
      ->take_all()
      ->default_str("");
}

void Flags::AddSwitch(const std::string& name, bool& target,
                      const std::string& help) {
  app_->add_flag(name, target, help);
}

void Flags::Add(const std::string& name, int& target, int min, int max,
                const std::string& help) {
  CLI::Option* option = app_->add_option(name, target, help);
  option->check(CLI::Range(min, max).description(""));
  if (target < min || target > max) option->default_str("");
}

void Flags::Add(const std::string& name, double& target, double min, double max,
                const std::string& help) {
  CLI::Option* option = app_->add_option(name, target, help);
  option->check(CLI::Range(min, max).description(""));
  // NaN is neither below a range nor above it.
  option->check([](const std::string& text) {
    const bool nan = std::isnan(std::strtod(text.c_str(), nullptr));
    return nan ? "Value " + text + " is not a number" : std::string();
  });
  if (target < min || target > max) option->default_str("");
}

void Flags::Require(const std::string& name) {
  app_->get_option(name)->required();
}

void Flags::ReadEnvironment() { app_->footer(kEnvironmentNote); }

std::vector<std::string> Flags::Complete(
    const std::vector<std::string>& words) const {
  Position position(*app_);
  for (size_t i = 0; i + 1 < words.size(); ++i) position.Pass(words[i]);
  const std::string typed = words.empty() ? "" : words.back();
  std::vector<std::string> candidates = position.Candidates(typed);
  std::erase_if(candidates, [&](const std::string& candidate) {
    return !candidate.starts_with(typed);
  });
  return candidates;
}

std::optional<int> Flags::Parse(int argc, const char* const* argv) {
  std::vector<Setting> settings;
  FindSettings(*app_, /*inherited=*/false, settings);
  for (const Setting& setting : settings) setting.option->required(false);
  try {
    app_->parse(argc, argv);
    for (const Setting& setting : settings) Apply(setting);
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : 2;
  }
  return std::nullopt;
}

const char* Version() { return BATON_VERSION; }

}  // namespace baton
