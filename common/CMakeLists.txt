# Beast and Asio are header-only.
find_package(Boost 1.81 CONFIG REQUIRED)
# Its text format alone: Baton has an HTTP server of its own.
pkg_check_modules(COMMON_PROMETHEUS REQUIRED IMPORTED_TARGET
                  prometheus-cpp-core)
pkg_check_modules(COMMON_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

baton_library(baton_common
  SOURCES files.cc flags.cc json.cc log.cc signals.cc status.cc watchdog.cc
          headers.cc utf8.cc
  DEPS absl::status absl::statusor absl::strings absl::synchronization
       absl::time absl::flat_hash_map absl::flat_hash_set absl::cleanup
       fmt::fmt nlohmann_json::nlohmann_json PkgConfig::XXHASH Threads::Threads)
target_link_libraries(baton_common PRIVATE spdlog::spdlog CLI11::CLI11
                      PkgConfig::COMMON_UTF8PROC)
set_source_files_properties(flags.cc PROPERTIES
  COMPILE_DEFINITIONS BATON_VERSION="${PROJECT_VERSION}")

baton_library(baton_security
  SOURCES addresses.cc front_end.cc listener.cc secret.cc tls.cc
  DEPS baton_common)
target_link_libraries(baton_security PRIVATE OpenSSL::SSL)

baton_library(baton_grpc
  SOURCES grpc.cc
  DEPS baton_security PkgConfig::GRPC ${GRPC_REFLECTION_LIBRARY}
       protobuf::libprotobuf)

baton_library(baton_http
  SOURCES http_reader.cc http_server.cc
  DEPS baton_grpc)
target_link_libraries(baton_http PRIVATE Boost::headers)
baton_test(http_server_test
  SOURCES http_server_test.cc
  DEPS baton_http GTest::gmock)

baton_library(baton_metrics
  SOURCES metrics.cc
  DEPS baton_common PkgConfig::COMMON_PROMETHEUS)

baton_library(baton_prefix_key
  SOURCES prefix_key.cc DEPS baton_common OpenSSL::Crypto)

baton_library(baton_image_format
  SOURCES image_format.cc image_limits.cc image_size.cc DEPS baton_common)
