#include "cli/hub/model.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/hub/blob.h"
#include "cli/hub/cache.h"
#include "cli/hub/client.h"
#include "cli/hub/retry.h"
#include "cli/hub/settings.h"
#include "common/files.h"
#include "common/json.h"
#include "common/log.h"
#include "common/status.h"
#include "engine/weights/checkpoint.h"

namespace baton::cli {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kTextFiles[] = {
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja"};

absl::StatusOr<FileInfo> Describe(HubClient& client, const RemoteFile& file,
                                  Retry retry) {
  absl::StatusOr<FileInfo> info;
  do {
    info = client.Describe(file);
  } while (retry.After(info.status(), file.name));
  return info;
}

// The files of one commit. Without a client, only those in the cache.
class Snapshot {
 public:
  Snapshot(const ModelCache& cache, HubClient* client, std::string model,
           std::string commit)
      : cache_(cache),
        client_(client),
        model_(std::move(model)),
        commit_(std::move(commit)) {}

  std::string folder() const { return cache_.SnapshotPath(commit_); }
  bool offline() const { return client_ == nullptr; }

  // Whether the model has the file. If so, it is now in folder().
  absl::StatusOr<bool> Want(const std::string& name) {
    if (cache_.Has(commit_, name)) return true;
    if (client_ == nullptr || cache_.KnownAbsent(commit_, name)) return false;
    const RemoteFile file{.model = model_, .revision = commit_, .name = name};
    const absl::StatusOr<FileInfo> info = Describe(*client_, file, Retry());
    if (absl::IsNotFound(info.status())) {
      // The hub answers 404 for an unknown commit too.
      if (cache_.Has(commit_, kConfig)) cache_.MarkAbsent(commit_, name);
      return false;
    }
    BATON_RETURN_IF_ERROR(
        Annotate(info.ok() ? Store(file, *info) : info.status(), name));
    return true;
  }

  absl::Status Need(const std::string& name) {
    BATON_ASSIGN_OR_RETURN(const bool found, Want(name));
    return found ? absl::OkStatus() : Lacks(name);
  }

  // Whether the cache has the file, or knows that the model has not.
  bool Knows(const std::string& name) const {
    return cache_.Has(commit_, name) || cache_.KnownAbsent(commit_, name);
  }

  absl::Status Lacks(std::string_view what) const {
    return NotFound("{} has no {}",
                    client_ != nullptr ? "commit " + commit_ : folder(), what);
  }

 private:
  absl::Status Store(const RemoteFile& file, const FileInfo& info) {
    if (!IsSafeEtag(info.etag)) {
      return DataLoss("the hub sent the unusable ETag '{}'", info.etag);
    }
    BATON_ASSIGN_OR_RETURN(const Descriptor lock, cache_.LockBlob(info.etag));
    BATON_RETURN_IF_ERROR(
        DownloadBlob(*client_, file, info, cache_.BlobPath(info.etag)));
    return cache_.Link(commit_, file.name, info.etag);
  }

  const ModelCache& cache_;
  HubClient* const client_;
  const std::string model_;
  const std::string commit_;
};

absl::StatusOr<std::set<std::string>> ShardNames(const std::string& path) {
  BATON_ASSIGN_OR_RETURN(const Json index, ReadJsonObject(path));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    return InvalidArgument("{}: it has no weight_map", path);
  }
  std::set<std::string> names;
  for (const Json& name : *map) {
    if (!name.is_string() || !IsSafePath(name.get<std::string>())) {
      return InvalidArgument("{}: {} is not a file within the model", path,
                             name.dump());
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

absl::Status GatherShards(Snapshot& snapshot, const std::string& index) {
  BATON_ASSIGN_OR_RETURN(const std::set<std::string> shards,
                         ShardNames(snapshot.folder() + "/" + index));
  for (const std::string& shard : shards) {
    BATON_RETURN_IF_ERROR(snapshot.Need(shard));
  }
  return absl::OkStatus();
}

// Only the files that Checkpoint will read.
absl::Status GatherWeights(Snapshot& snapshot) {
  std::vector<std::string> tried;
  for (const WeightFormat& format : WeightFormats()) {
    BATON_ASSIGN_OR_RETURN(const bool single, snapshot.Want(format.file));
    if (single) return absl::OkStatus();
    BATON_ASSIGN_OR_RETURN(const bool sharded, snapshot.Want(format.index));
    if (sharded) return GatherShards(snapshot, format.index);
    tried.emplace_back(format.file);
    tried.emplace_back(format.index);
  }
  return snapshot.Lacks(absl::StrJoin(tried, " or "));
}

absl::Status GatherConfigs(Snapshot& snapshot) {
  BATON_RETURN_IF_ERROR(snapshot.Need(kConfig));
  std::vector<const char*> names = {"generation_config.json",
                                    "hf_quant_config.json"};
  // A broken config is reported by the checks that follow.
  if (const auto config = ReadJsonObject(snapshot.folder() + "/" + kConfig);
      config.ok() && config->contains("vision_config")) {
    names.insert(names.end(),
                 {"processor_config.json", "preprocessor_config.json"});
  }
  for (const char* name : names) {
    BATON_RETURN_IF_ERROR(snapshot.Want(name).status());
  }
  return absl::OkStatus();
}

absl::Status GatherText(Snapshot& snapshot) {
  BATON_ASSIGN_OR_RETURN(const bool found, snapshot.Want(kTextFiles[0]));
  if (!found) BATON_RETURN_IF_ERROR(snapshot.Want("tiktoken.model").status());
  for (const char* name : std::span(kTextFiles).subspan(1)) {
    BATON_RETURN_IF_ERROR(snapshot.Want(name).status());
  }
  return absl::OkStatus();
}

// The weights come last. So if the cache has them, an optional file that it
// lacks does not exist, rather than being left from an interrupted download.
absl::StatusOr<std::string> Gather(Snapshot snapshot,
                                   const ModelRequest& request) {
  BATON_RETURN_IF_ERROR(GatherConfigs(snapshot));
  BATON_RETURN_IF_ERROR(request.check_configs(snapshot.folder()));
  if (request.configs_only) return snapshot.folder();
  if (request.text_files) BATON_RETURN_IF_ERROR(GatherText(snapshot));
  const auto known = [&](const char* name) { return snapshot.Knows(name); };
  if (request.weights ||
      (snapshot.offline() && !std::ranges::all_of(kTextFiles, known))) {
    BATON_RETURN_IF_ERROR(GatherWeights(snapshot));
  }
  return snapshot.folder();
}

absl::StatusOr<std::string> FromCache(const ModelCache& cache,
                                      const ModelRequest& request) {
  const std::string commit = cache.CommitOf(request.revision);
  if (commit.empty()) {
    return NotFound("there is no such folder, and the cache lacks revision {}",
                    request.revision);
  }
  return Gather(Snapshot(cache, nullptr, request.model, commit), request);
}

absl::StatusOr<std::string> FromHub(const HubSettings& settings,
                                    const ModelCache& cache,
                                    const ModelRequest& request, Retry retry) {
  HubClient client(settings);
  std::string commit = request.revision;
  if (!IsCommit(commit)) {
    const absl::StatusOr<FileInfo> info =
        Describe(client, {request.model, request.revision, kConfig}, retry);
    BATON_RETURN_IF_ERROR(Annotate(
        info.status(),
        fmt::format("there is no such folder, and revision {} of a model with "
                    "that id cannot be downloaded",
                    request.revision)));
    commit = info->commit;
    if (!IsCommit(commit)) {
      return DataLoss("HF_ENDPOINT is not a hub: its X-Repo-Commit is '{}'",
                      commit);
    }
  }
  BATON_ASSIGN_OR_RETURN(
      std::string folder,
      Gather(Snapshot(cache, &client, request.model, commit), request));
  // Until the new commit is whole, the old one is the one to use offline.
  const bool whole = request.weights && !request.configs_only;
  if (whole || cache.CommitOf(request.revision).empty()) {
    const absl::Status status = cache.SetCommit(request.revision, commit);
    if (!status.ok()) LogWarning("{}", MessageOf(status));
  }
  return folder;
}

absl::StatusOr<std::string> ResolveId(ModelRequest request) {
  if (request.revision.empty()) request.revision = "main";
  if (!IsSafePath(request.revision)) {
    return InvalidArgument("{} '{}' is not a branch, tag or commit",
                           request.revision_flag, request.revision);
  }
  BATON_ASSIGN_OR_RETURN(const HubSettings settings,
                         HubSettingsFromEnvironment());
  const ModelCache cache(settings.cache, request.model);
  absl::StatusOr<std::string> cached = FromCache(cache, request);
  if (settings.offline) {
    if (!absl::IsNotFound(cached.status())) return cached;
    return Annotate(cached.status(), "HF_HUB_OFFLINE is set");
  }
  absl::StatusOr<std::string> fresh =
      FromHub(settings, cache, request, Retry(cached.ok() ? 1 : 3));
  if (fresh.ok() || !cached.ok()) return fresh;
  LogWarning("using the cached copy of {}: {}", request.model,
             MessageOf(fresh.status()));
  return cached;
}

}  // namespace

absl::StatusOr<std::string> ResolveModel(const ModelRequest& request) {
  const std::string& model = request.model;
  if (std::error_code ignored; std::filesystem::is_directory(model, ignored)) {
    if (!request.revision.empty()) {
      return InvalidArgument("{} is for model ids, but {} is a folder",
                             request.revision_flag, model);
    }
    BATON_RETURN_IF_ERROR(request.check_configs(model));
    return model;
  }
  if (FileExists(model)) {
    return InvalidArgument(
        "{} {}: not a folder; name the one that holds config.json",
        request.flag, model);
  }
  if (!IsModelId(model)) {
    return NotFound("{} {}: no such folder", request.flag, model);
  }
  const absl::StatusOr<std::string> folder = ResolveId(request);
  BATON_RETURN_IF_ERROR(
      Annotate(folder.status(), fmt::format("{} {}", request.flag, model)));
  return *folder;
}

}  // namespace baton::cli
