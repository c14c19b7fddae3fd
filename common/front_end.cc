#include "common/front_end.h"

#include <nlohmann/json.hpp>
#include <set>

#include "common/addresses.h"
#include "common/json.h"
#include "common/secret.h"
#include "common/status.h"

namespace baton {
namespace {

constexpr int kMaxLimit = 1'000'000'000;

std::chrono::milliseconds FromSeconds(double seconds) {
  return std::chrono::round<std::chrono::milliseconds>(
      std::chrono::duration<double>(seconds));
}

absl::Status ReadText(const Json& value, const std::string& name,
                      std::string& text) {
  if (value.is_string()) text = value.get<std::string>();
  if (!text.empty()) return CheckSecret(text, name);
  return InvalidArgument("{} must be a string that is not empty", name);
}

absl::Status ReadLimit(const Json& value, const std::string& name, int& limit) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() < 1 ||
      value.get<uint64_t>() > kMaxLimit) {
    return InvalidArgument("{} must be a whole number from 1 to {}", name,
                           kMaxLimit);
  }
  limit = value.get<int>();
  return absl::OkStatus();
}

absl::StatusOr<ApiKey> ParseKey(const Json& entry) {
  if (!entry.contains("name") || !entry.contains("key")) {
    return InvalidArgument("it must be an object with a name and a key");
  }
  ApiKey key;
  for (const auto& [name, value] : entry.get_ref<const Json::object_t&>()) {
    if (name == "name" || name == "key") {
      BATON_RETURN_IF_ERROR(
          ReadText(value, name, name == "name" ? key.name : key.secret));
    } else if (name == "max_concurrent") {
      BATON_RETURN_IF_ERROR(ReadLimit(value, name, key.max_concurrent));
    } else if (name == "requests_per_minute") {
      BATON_RETURN_IF_ERROR(ReadLimit(value, name, key.requests_per_minute));
    } else {  // Ignoring a misspelt limit would lift it.
      return InvalidArgument("there is no field '{}'", name);
    }
  }
  return key;
}

absl::Status ReadKeysFile(const std::string& path, std::vector<ApiKey>& keys) {
  BATON_ASSIGN_OR_RETURN(const Json file, ReadJsonObject(path));
  const auto list = file.find("keys");
  if (list == file.end() || file.size() > 1 || !list->is_array() ||
      list->empty()) {
    return InvalidArgument(
        R"({} must be {{"keys": [...]}}, with at least one key)", path);
  }
  for (size_t i = 0; i < list->size(); ++i) {
    const absl::StatusOr<ApiKey> key = ParseKey((*list)[i]);
    BATON_RETURN_IF_ERROR(
        Annotate(key.status(), fmt::format("{}: keys[{}]", path, i)));
    keys.push_back(*key);
  }
  return absl::OkStatus();
}

absl::Status CheckDistinct(const FrontEndSettings& settings) {
  std::set<std::string> names;
  std::set<std::string> secrets = {WorkerSecret()};
  if (!settings.admin_key.empty() &&
      !secrets.insert(settings.admin_key).second) {
    return InvalidArgument("the admin key must differ from {}",
                           kWorkerSecretVariable);
  }
  for (const ApiKey& key : settings.api_keys) {
    if (!names.insert(key.name).second) {
      return InvalidArgument("two API keys are named '{}'", key.name);
    }
    if (!secrets.insert(key.secret).second) {
      return InvalidArgument(
          "the API key '{}' must differ from the other API keys, the admin key "
          "and {}",
          key.name, kWorkerSecretVariable);
    }
  }
  return absl::OkStatus();
}

absl::Status LoadKeys(const FrontEndOptions& options,
                      FrontEndSettings& settings) {
  BATON_RETURN_IF_ERROR(CheckSecret(WorkerSecret(), kWorkerSecretVariable));
  BATON_ASSIGN_OR_RETURN(
      settings.admin_key,
      ChooseSecret(options.admin_key, "--admin-key", kAdminKeyVariable));
  BATON_ASSIGN_OR_RETURN(
      const std::string single,
      ChooseSecret(options.api_key, "--api-key", kApiKeyVariable));
  if (!single.empty()) settings.api_keys.push_back({"default", single});
  if (!options.api_keys_file.empty()) {
    BATON_RETURN_IF_ERROR(
        Annotate(ReadKeysFile(options.api_keys_file, settings.api_keys),
                 "--api-keys-file"));
  }
  return CheckDistinct(settings);
}

}  // namespace

void AddFrontEndFlags(Flags& flags, FrontEndOptions& options) {
  flags.Add("--api-key", options.api_key,
            "A key that clients must present [BATON_API_KEY]");
  flags.Add("--api-keys-file", options.api_keys_file,
            "A JSON file of named keys and their limits");
  flags.Add("--admin-key", options.admin_key,
            "The key for the operator's commands [BATON_ADMIN_KEY]");
  flags.AddSwitch("--protect-metrics", options.protect_metrics,
                  "The router's /metrics needs the admin key");
  flags.AddSwitch(kAllowUnauthenticatedFlag, options.allow_unauthenticated,
                  "Listen beyond loopback with no API key");
  flags.Add("--tls-cert", options.tls_cert,
            "A PEM certificate chain: both ports then speak only TLS");
  flags.Add("--tls-key", options.tls_key, "Its PEM private key");
  flags.Add("--max-connections", options.max_connections, 1, 1 << 20,
            "For each of the two ports");
  flags.Add("--idle-timeout", options.idle_timeout, 0.1, 86400,
            "Seconds that a connection may have no request");
  flags.Add("--grpc-connection-age", options.grpc_connection_age, 0, 86400,
            "Seconds after which a gRPC client is asked to make its next call "
            "on a new connection; 0 is never");
}

absl::StatusOr<FrontEndSettings> LoadFrontEndSettings(
    const FrontEndOptions& options, const std::string& host) {
  FrontEndSettings settings{
      .protect_metrics = options.protect_metrics,
      .max_connections = static_cast<size_t>(options.max_connections),
      .idle_timeout = FromSeconds(options.idle_timeout),
      .grpc_connection_age = FromSeconds(options.grpc_connection_age)};
  BATON_RETURN_IF_ERROR(LoadKeys(options, settings));
  if (settings.protect_metrics && settings.admin_key.empty()) {
    return InvalidArgument("--protect-metrics needs --admin-key or {}",
                           kAdminKeyVariable);
  }
  if (settings.api_keys.empty() && !options.allow_unauthenticated) {
    BATON_RETURN_IF_ERROR(RequireLoopback(
        host, "set BATON_API_KEY, --api-key or --api-keys-file"));
  }
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return InvalidArgument("--tls-cert and --tls-key must be given together");
  }
  if (!options.tls_cert.empty()) {
    const auto tls = LoadTlsIdentity(options.tls_cert, options.tls_key);
    BATON_RETURN_IF_ERROR(Annotate(tls.status(), "--tls-cert, --tls-key"));
    settings.tls = *tls;
  }
  return settings;
}

}  // namespace baton
