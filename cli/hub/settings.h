// The environment variables that huggingface_hub reads, read the same way.
#ifndef BATON_CLI_HUB_SETTINGS_H_
#define BATON_CLI_HUB_SETTINGS_H_

#include <chrono>
#include <string>

#include "absl/status/statusor.h"

namespace baton::cli {

struct HubSettings {
  std::string endpoint;  // Without a trailing slash.
  std::string cache;     // The folder that holds models--*.
  std::string token;     // May be empty. Never log it.
  bool offline = false;
  // Both empty means libcurl's own certificates.
  std::string ca_file;
  std::string ca_folder;
  // How long the hub may stay silent.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{30};
};

absl::StatusOr<HubSettings> HubSettingsFromEnvironment();

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_SETTINGS_H_
