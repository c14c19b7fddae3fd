baton_library(baton_trace SOURCES trace.cc DEPS baton_common)

# What runs while requests are being timed.
baton_library(baton_replay
  SOURCES endpoint.cc load.cc replay.cc reply.cc request.cc sse.cc
          statistics.cc transfers.cc
  DEPS baton_trace PkgConfig::CLI_CURL)
target_compile_options(baton_trace PRIVATE -O1)
target_compile_options(baton_replay PRIVATE -O1)

baton_library(baton_bench
  SOURCES chart.cc command.cc progress.cc report_json.cc report_plot.cc
          report_text.cc
  DEPS baton_cli baton_replay)
target_compile_options(baton_bench PRIVATE -O0)

baton_test(bench_test
  SOURCES load_test.cc reply_test.cc statistics_test.cc trace_test.cc
  DEPS baton_replay)

if(BATON_TESTS)
  baton_program(router_bench
    SOURCES ${BATON_ROOT}/bench/router_streams.cc
    DEPS baton_cli baton_replay baton_proto_worker)
  target_compile_options(router_bench PRIVATE -O1)
endif()
