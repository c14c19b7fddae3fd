baton_library(baton_common
  SOURCES files.cc flags.cc json.cc log.cc signals.cc status.cc watchdog.cc
  DEPS absl::status absl::statusor absl::strings absl::synchronization
       absl::time absl::flat_hash_map absl::flat_hash_set absl::cleanup
       fmt::fmt nlohmann_json::nlohmann_json PkgConfig::XXHASH Threads::Threads)
target_link_libraries(baton_common PRIVATE spdlog::spdlog CLI11::CLI11)
set_source_files_properties(flags.cc PROPERTIES
  COMPILE_DEFINITIONS BATON_VERSION="${PROJECT_VERSION}")

baton_library(baton_grpc
  SOURCES grpc.cc
  DEPS baton_common PkgConfig::GRPC ${GRPC_REFLECTION_LIBRARY}
       protobuf::libprotobuf)
