pkg_check_modules(CLI_CURL REQUIRED IMPORTED_TARGET libcurl>=7.85)
pkg_check_modules(CLI_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

baton_library(baton_process SOURCES process.cc DEPS baton_common)

baton_library(baton_cli
  SOURCES chat.cc children.cc devices.cc doctor.cc findings.cc plan.cc ports.cc
          router_client.cc server_options.cc startup.cc status.cc
          roster.cc supervisor.cc supervisor_server.cc terminal.cc up.cc
          worker_size.cc
          hub/blob.cc hub/cache.cc hub/client.cc hub/model.cc hub/progress.cc
          hub/settings.cc
  DEPS baton_common baton_engine_plan baton_grpc baton_image_format
       baton_proto_admin baton_proto_inference baton_proto_worker
       OpenSSL::Crypto baton_process PkgConfig::CLI_CURL PkgConfig::CLI_UTF8PROC)
# Nothing here is hot, and optimising it would double its build time.
target_compile_options(baton_cli PRIVATE -O0)

add_subdirectory(bench)
add_subdirectory(incident)
add_subdirectory(kube)
add_subdirectory(scale)
add_subdirectory(sizing)
baton_program(baton SOURCES main.cc
  DEPS baton_bench baton_cli baton_incident baton_scale baton_sizing)

baton_test(cli_test
  SOURCES devices_test.cc findings_test.cc process_test.cc startup_test.cc
          status_test.cc terminal_test.cc hub/cache_test.cc
  DEPS baton_cli GTest::gmock)
