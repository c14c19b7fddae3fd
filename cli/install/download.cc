// `baton download`: fetches a model ahead of the programs that read it.
#include <filesystem>
#include <memory>
#include <string>

#include "cli/hub/model.h"
#include "cli/install/commands.h"
#include "cli/terminal.h"
#include "common/status.h"
#include "engine/model/config.h"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

struct DownloadOptions {
  std::string model;
  std::string revision;
  std::string draft;
  std::string draft_revision;
  std::string into;
  bool tokenizer_only = false;
};

// Replaces an earlier link, but nothing else.
absl::Status Link(const fs::path& link, const std::string& folder) {
  std::error_code error;
  const fs::path target = fs::absolute(folder, error);
  if (fs::is_symlink(link, error)) fs::remove(link, error);
  fs::create_directories(link.parent_path(), error);
  if (!error) fs::create_directory_symlink(target, link, error);
  if (!error) return absl::OkStatus();
  return InvalidArgument("--into: cannot make the link {}: {}", link.string(),
                         error.message());
}

absl::Status Fetch(const ModelRequest& request, const std::string& into) {
  BATON_ASSIGN_OR_RETURN(const std::string folder, ResolveModel(request));
  if (!into.empty() && folder != request.model) {
    BATON_RETURN_IF_ERROR(Link(fs::path(into) / request.model, folder));
  }
  return Print(folder + "\n");
}

absl::Status RunDownload(const DownloadOptions& options) {
  const auto check_model = [](const std::string& folder) {
    return ReadModelConfig(folder).status();
  };
  BATON_RETURN_IF_ERROR(Fetch({.model = options.model,
                               .revision = options.revision,
                               .weights = !options.tokenizer_only,
                               .check_configs = check_model},
                              options.into));
  // Without a slash it is a method, such as ngram.
  if (options.tokenizer_only || options.draft.find('/') == std::string::npos) {
    return absl::OkStatus();
  }
  // Whether a drafter fits depends on the workers' flags, so they check it.
  const auto accept = [](const std::string&) { return absl::OkStatus(); };
  return Fetch({.model = options.draft,
                .revision = options.draft_revision,
                .flag = "--draft",
                .revision_flag = "--draft-revision",
                .text_files = false,
                .check_configs = accept},
               options.into);
}

}  // namespace

void AddDownloadCommand(Flags& flags, Commands& commands) {
  const auto options = std::make_shared<DownloadOptions>();
  Flags command = flags.Subcommand(
      "download", "Fetch a model into the cache, and print its folder");
  command.ReadEnvironment();
  command.AddRequired("--model", options->model,
                      "A Hugging Face model id; a folder is only checked");
  command.Add("--revision", options->revision,
              "Its branch, tag or commit [main]");
  command.Add("--draft", options->draft, "A drafter's id, to fetch as well");
  command.Add("--draft-revision", options->draft_revision,
              "Its branch, tag or commit [main]");
  command.AddSwitch("--tokenizer-only", options->tokenizer_only,
                    "Fetch only what a router reads");
  command.Add("--into", options->into,
              "Link each as FOLDER/ID, so that a program that runs in FOLDER "
              "can be given the id");
  commands.push_back({command, [options] { return RunDownload(*options); }});
}

}  // namespace baton::cli
