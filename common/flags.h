// Command-line flags. Wraps CLI11, which is slow to compile.
#ifndef BATON_COMMON_FLAGS_H_
#define BATON_COMMON_FLAGS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT: the library's name.
class App;
}

namespace baton {

// A program's or a subcommand's flags. Each target holds its flag's default
// beforehand, and must outlive parsing.
class Flags {
 public:
  Flags(const std::string& program, const std::string& description);

  Flags Subcommand(const std::string& name, const std::string& description);
  // Whether this subcommand was given.
  bool chosen() const;

  // A name without dashes is a positional argument.
  void Add(const std::string& name, std::string& target,
           const std::string& help);
  void AddRequired(const std::string& name, std::string& target,
                   const std::string& help);
  void AddChoice(const std::string& name, std::string& target,
                 const std::vector<std::string>& choices,
                 const std::string& help);
  // Repeatable, and split at commas.
  void AddList(const std::string& name, std::vector<std::string>& target,
               const std::string& help);
  void AddSwitch(const std::string& name, bool& target,
                 const std::string& help);
  // A given value must lie in [min, max]; the default need not.
  void Add(const std::string& name, int& target, int min, int max,
           const std::string& help);
  void Add(const std::string& name, double& target, double min, double max,
           const std::string& help);

  // Makes a flag or positional argument that has been added a required one.
  void Require(const std::string& name);

  // From now on a flag that is not given may come from the environment:
  // --kv-pages from BATON_KV_PAGES.
  void ReadEnvironment();
  // What may follow `words`, the arguments so far, of which the last is the one
  // being typed: subcommands, flags and choices.
  std::vector<std::string> Complete(
      const std::vector<std::string>& words) const;

  // Returns an exit code if the program should stop now: 0 after --help or
  // --version, 2 after printing what is wrong.
  std::optional<int> Parse(int argc, const char* const* argv);

 private:
  explicit Flags(std::shared_ptr<CLI::App> app);

  std::shared_ptr<CLI::App> app_;
};

// The release, as in the VERSION file.
const char* Version();

}  // namespace baton

#endif  // BATON_COMMON_FLAGS_H_
