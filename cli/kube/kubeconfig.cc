#include "cli/kube/kubeconfig.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "cli/kube/http.h"
#include "cli/kube/objects.h"
#include "common/files.h"
#include "common/json.h"
#include "common/status.h"

namespace baton::cli::kube {
namespace {

constexpr std::string_view kPluginGroup = "client.authentication.k8s.io/";
// Aliases can make a small file stand for a vast or endless value.
constexpr int kMaxExtensionValues = 10'000;

// A mapping. It notes which of its fields are read, and the first that is
// malformed, so that reading needs no check until Finish.
class Fields {
 public:
  Fields(const YAML::Node& node, std::string file, std::string what)
      : file_(std::move(file)), what_(std::move(what)) {
    if (node.IsMap()) {
      for (const auto& field : node) {
        unread_.emplace(field.first.Scalar(), field.second);
      }
    } else if (!node.IsNull()) {
      Fail("expected a mapping");
    }
  }

  // Null if it is missing.
  YAML::Node Take(const std::string& name) {
    const auto field = unread_.extract(name);
    return field ? field.mapped() : YAML::Node();
  }

  std::string Text(const std::string& name) { return TextOf(Take(name), name); }

  bool Switch(const std::string& name) {
    const YAML::Node node = Take(name);
    bool value = false;
    if (!node.IsNull() && !YAML::convert<bool>::decode(node, value)) {
      Fail(name + " must be true or false");
    }
    return value;
  }

  std::vector<YAML::Node> List(const std::string& name) {
    const YAML::Node node = Take(name);
    std::vector<YAML::Node> items;
    if (node.IsSequence()) {
      for (const YAML::Node& item : node) items.push_back(item);
    } else if (!node.IsNull()) {
      Fail(name + " must be a list");
    }
    return items;
  }

  std::vector<std::string> Texts(const std::string& name) {
    std::vector<std::string> texts;
    for (const YAML::Node& item : List(name)) {
      texts.push_back(TextOf(item, name));
    }
    return texts;
  }

  std::string Resolve(const std::string& path) const {
    if (path.empty()) return path;
    return std::filesystem::path(file_).parent_path() / path;
  }

  // From the file in `name`, or the base64 in `name`-data.
  Source FileOrData(const std::string& name) {
    Source source{.path = Resolve(Text(name))};
    if (!absl::Base64Unescape(Text(name + "-data"), &source.data)) {
      Fail(name + "-data is not base64");
    } else if (!source.data.empty() && !source.path.empty()) {
      Fail(fmt::format("both {0} and {0}-data are set; remove one", name));
    }
    return source;
  }

  Fields Inner(const YAML::Node& node, const std::string& name) const {
    return {node, file_, fmt::format("{}: {}", what_, name)};
  }

  std::vector<std::string> Unread() const {
    std::vector<std::string> names;
    for (const auto& [name, value] : unread_) {
      if (!value.IsNull()) names.push_back(name);
    }
    return names;
  }

  void Fail(const std::string& problem) {
    status_.Update(InvalidArgument("{}: {}", what_, problem));
  }
  void Include(const absl::Status& inner) { status_.Update(inner); }
  const absl::Status& status() const { return status_; }

  // Also fails if a field was not read: it might have changed who calls what.
  const absl::Status& Finish() {
    if (const std::vector<std::string> names = Unread(); !names.empty()) {
      Fail(fmt::format("{} is not supported; remove it, or use another context",
                       names.front()));
    }
    return status_;
  }

 private:
  std::string TextOf(const YAML::Node& node, const std::string& name) {
    if (node.IsScalar()) return node.Scalar();
    if (!node.IsNull()) Fail(name + " must be text");
    return "";
  }

  std::string file_;
  std::string what_;
  std::map<std::string, YAML::Node> unread_;
  absl::Status status_;
};

// What several files define.
class Merged {
 public:
  absl::Status Add(const std::string& file) {
    const absl::StatusOr<std::string> text = ReadTextFile(file);
    if (!text.ok()) {
      return InvalidArgument("{}; check --kubeconfig or KUBECONFIG",
                             MessageOf(text.status()));
    }
    files_.push_back(file);
    YAML::Node root;
    try {
      root = YAML::Load(*text);
    } catch (const YAML::Exception& error) {
      return InvalidArgument("kubeconfig {} is not YAML: line {}: {}", file,
                             error.mark.line + 1, error.msg);
    }
    Fields fields(root, file, "kubeconfig " + file);
    const std::string current = fields.Text("current-context");
    if (current_context_.empty()) current_context_ = current;
    for (const char* kind : {"cluster", "user", "context"}) {
      AddEntries(fields, kind);
    }
    return fields.status();
  }

  const std::string& current_context() const { return current_context_; }

  absl::StatusOr<Fields> Find(const std::string& kind,
                              const std::string& name) {
    const std::map<std::string, Fields>& entries = entries_[kind];
    if (const auto entry = entries.find(name); entry != entries.end()) {
      return entry->second;
    }
    std::vector<std::string> names;
    for (const auto& entry : entries) names.push_back(entry.first);
    return InvalidArgument(
        "kubeconfig {} has no {}; {}", absl::StrJoin(files_, ":"),
        kind == "context" && name.empty()
            ? "current-context, and there is no --context"
            : fmt::format("{} named \"{}\"", kind, name),
        names.empty() ? "add a " + kind
                      : "use one of " + absl::StrJoin(names, ", "));
  }

 private:
  void AddEntries(Fields& file, const std::string& kind) {
    std::set<std::string> seen;
    for (const YAML::Node& item : file.List(kind + "s")) {
      Fields entry = file.Inner(item, kind + "s");
      const std::string name = entry.Text("name");
      if (!seen.insert(name).second) {
        entry.Fail(fmt::format("\"{}\" is defined twice", name));
      }
      entries_[kind].emplace(
          name, file.Inner(entry.Take(kind), fmt::format("{} {}", kind, name)));
      file.Include(entry.status());
    }
  }

  std::vector<std::string> files_;
  std::string current_context_;
  std::map<std::string, std::map<std::string, Fields>> entries_;
};

// Leaves `budget` negative, and the result useless, if the value is too large.
std::string ToJson(const YAML::Node& node, int depth, int& budget) {
  budget = depth > kMaxJsonDepth / 2 ? -1 : budget - 1;
  if (budget < 0 || node.IsNull()) return "null";
  if (node.IsScalar()) {
    const bool unquoted = node.Tag() == "?";
    return unquoted && IsJsonLiteral(node.Scalar()) ? node.Scalar()
                                                    : JsonString(node.Scalar());
  }
  std::vector<std::string> parts;
  for (const auto& item : node) {
    parts.push_back(node.IsMap() ? JsonString(item.first.Scalar()) + ":" +
                                       ToJson(item.second, depth + 1, budget)
                                 : ToJson(item, depth + 1, budget));
  }
  const std::string joined = absl::StrJoin(parts, ",");
  return node.IsMap() ? "{" + joined + "}" : "[" + joined + "]";
}

absl::StatusOr<Cluster> ReadCluster(Fields fields) {
  Cluster cluster{.server = fields.Text("server"),
                  .authority = fields.FileOrData("certificate-authority"),
                  .insecure = fields.Switch("insecure-skip-tls-verify"),
                  .tls_server_name = fields.Text("tls-server-name"),
                  .proxy_url = fields.Text("proxy-url")};
  fields.Switch("disable-compression");  // None is ever asked for.
  for (const YAML::Node& item : fields.List("extensions")) {
    Fields extension = fields.Inner(item, "extensions");
    if (extension.Text("name") == fmt::format("{}exec", kPluginGroup)) {
      int budget = kMaxExtensionValues;
      cluster.plugin_config = ToJson(extension.Take("extension"), 0, budget);
      if (budget < 0) fields.Fail("its exec extension is too large");
    }
  }
  if (cluster.server.empty()) fields.Fail("server is missing");
  if (cluster.server.find("://") == std::string::npos) {
    cluster.server = "https://" + cluster.server;
  }
  if (cluster.insecure && !cluster.authority.empty()) {
    fields.Fail(
        "both insecure-skip-tls-verify and a certificate-authority are set; "
        "remove one");
  }
  if (const absl::Status urls = CheckUrls(cluster); !urls.ok()) {
    fields.Fail(std::string(MessageOf(urls)));
  }
  BATON_RETURN_IF_ERROR(fields.Finish());
  return cluster;
}

absl::StatusOr<Plugin> ReadPlugin(Fields fields) {
  Plugin plugin{.api_version = fields.Text("apiVersion"),
                .command = fields.Texts("args"),
                .install_hint = fields.Text("installHint"),
                .wants_cluster = fields.Switch("provideClusterInfo")};
  const bool beta =
      plugin.api_version == fmt::format("{}v1beta1", kPluginGroup);
  if (!beta && plugin.api_version != fmt::format("{}v1", kPluginGroup)) {
    fields.Fail(
        fmt::format("apiVersion \"{}\" is not supported; use {}v1 or v1beta1",
                    plugin.api_version, kPluginGroup));
  }
  const std::string program = fields.Text("command");
  if (program.empty()) fields.Fail("command is missing");
  const bool on_path = program.find('/') == std::string::npos;
  plugin.command.insert(plugin.command.begin(),
                        on_path ? program : fields.Resolve(program));
  for (const YAML::Node& item : fields.List("env")) {
    Fields variable = fields.Inner(item, "env");
    plugin.environment.push_back(
        {variable.Text("name"), variable.Text("value")});
    fields.Include(variable.Finish());
  }
  const std::string mode = fields.Text("interactiveMode");
  if (mode == "Never") {
    plugin.input = Plugin::Input::kNever;
  } else if (mode == "Always") {
    plugin.input = Plugin::Input::kAlways;
  } else if (mode != "IfAvailable" && !(beta && mode.empty())) {
    fields.Fail("interactiveMode must be Never, IfAvailable or Always");
  }
  BATON_RETURN_IF_ERROR(fields.Finish());
  return plugin;
}

Pairs ReadImpersonation(Fields& fields) {
  Pairs headers;
  const auto add = [&](const std::string& name, const std::string& value) {
    if (std::ranges::any_of(value, [](uint8_t c) { return c < ' '; })) {
      fields.Fail("a name to impersonate has a control character");
    }
    if (!value.empty()) headers.emplace_back("Impersonate-" + name, value);
  };
  add("User", fields.Text("as"));
  add("Uid", fields.Text("as-uid"));
  for (const std::string& group : fields.Texts("as-groups")) {
    add("Group", group);
  }
  Fields extra = fields.Inner(fields.Take("as-user-extra"), "as-user-extra");
  for (const std::string& key : extra.Unread()) {
    for (const std::string& value : extra.Texts(key)) {
      add("Extra-" + PercentEncode(key), value);
    }
  }
  fields.Include(extra.status());
  return headers;
}

absl::StatusOr<User> ReadUser(Fields fields) {
  User user{.token = {.data = fields.Text("token"),
                      .path = fields.Resolve(fields.Text("tokenFile"))},
            .certificate = fields.FileOrData("client-certificate"),
            .key = fields.FileOrData("client-key"),
            .username = fields.Text("username"),
            .password = fields.Text("password"),
            .impersonation = ReadImpersonation(fields)};
  fields.Take("extensions");
  if (!fields.Take("auth-provider").IsNull()) {
    fields.Fail(
        "auth-provider is not supported; use the provider's exec credential "
        "plugin");
  }
  if (user.certificate.empty() != user.key.empty()) {
    fields.Fail("client-certificate and client-key must go together");
  }
  if (!user.token.empty() && !user.username.empty()) {
    fields.Fail("both a token and a username are set; remove one");
  }
  if (const YAML::Node exec = fields.Take("exec"); !exec.IsNull()) {
    BATON_ASSIGN_OR_RETURN(user.plugin, ReadPlugin(fields.Inner(exec, "exec")));
  }
  if (!user.token.empty() || !user.key.empty() || !user.username.empty()) {
    user.plugin.reset();
  }
  BATON_RETURN_IF_ERROR(fields.Finish());
  return user;
}

}  // namespace

absl::StatusOr<Config> LoadKubeconfig(const std::vector<std::string>& files,
                                      const ConfigOptions& options) {
  Merged merged;
  for (const std::string& file : files) BATON_RETURN_IF_ERROR(merged.Add(file));
  const std::string& name =
      options.context.empty() ? merged.current_context() : options.context;
  BATON_ASSIGN_OR_RETURN(Fields context, merged.Find("context", name));
  Config config{.origin = "context " + name,
                .name_space = context.Text("namespace")};
  const std::string cluster_name = context.Text("cluster");
  const std::string user_name = context.Text("user");
  context.Take("extensions");
  BATON_RETURN_IF_ERROR(context.Finish());
  if (!options.name_space.empty()) config.name_space = options.name_space;
  if (config.name_space.empty()) config.name_space = "default";

  BATON_ASSIGN_OR_RETURN(Fields cluster, merged.Find("cluster", cluster_name));
  BATON_ASSIGN_OR_RETURN(config.cluster, ReadCluster(std::move(cluster)));
  // Like kubectl, show no credential to a server without TLS.
  if (!user_name.empty() && config.cluster.server.starts_with("https://")) {
    BATON_ASSIGN_OR_RETURN(Fields user, merged.Find("user", user_name));
    BATON_ASSIGN_OR_RETURN(config.user, ReadUser(std::move(user)));
  }
  return config;
}

}  // namespace baton::cli::kube
