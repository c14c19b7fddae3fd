#include "common/flags.h"

#include <CLI/CLI.hpp>
#include <utility>

namespace baton {

Flags::Flags(const std::string& program, const std::string& description)
    : app_(std::make_shared<CLI::App>(description, program)) {
  app_->set_version_flag("--version", program + " " + Version());
  app_->option_defaults()->always_capture_default()->take_last();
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
  if (target < min || target > max) option->default_str("");
}

void Flags::Require(const std::string& name) {
  app_->get_option(name)->required();
}

std::optional<int> Flags::Parse(int argc, const char* const* argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : 2;
  }
  return std::nullopt;
}

const char* Version() { return BATON_VERSION; }

}  // namespace baton
