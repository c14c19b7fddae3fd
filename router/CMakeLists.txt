# What decides, with no RPC or thread. The simulations link this alone.
baton_library(baton_fleet
  SOURCES failover.cc fleet.cc placement.cc placer.cc prefix_index.cc
          shortlist.cc
  DEPS baton_prefix_key baton_proto_admin baton_proto_worker)

baton_library(baton_router
  SOURCES access.cc client_json.cc diagnosis.cc directory.cc generation.cc
          latency_window.cc metrics.cc options.cc output.cc registry.cc relay.cc
          request.cc request_metrics.cc request_phase.cc router.cc
          served_model.cc supervisor_client.cc task_pool.cc timeline.cc
          tokenize.cc trace_history.cc worker_calls.cc
          grpc/admin_service.cc grpc/connection_limit.cc grpc/services.cc
          http/anthropic_request.cc http/anthropic_response.cc http/errors.cc
          http/gate.cc http/json_fields.cc http/json_writer.cc
          http/openai_request.cc http/openai_response.cc http/reply.cc
          http/request_fields.cc http/routes.cc http/token_routes.cc
          images/fetcher.cc images/loader.cc images/sources.cc
  DEPS baton_fleet baton_grpc baton_http baton_image baton_status_metrics
       baton_text baton_proto_inference absl::cord)
pkg_check_modules(ROUTER_CURL REQUIRED IMPORTED_TARGET libcurl>=7.85)
target_link_libraries(baton_router PRIVATE PkgConfig::ROUTER_CURL)

baton_program(baton-router SOURCES main.cc DEPS baton_router)

baton_test(router_test
  SOURCES access_test.cc admin_test.cc failover_test.cc fleet_test.cc
          output_test.cc placement_test.cc placer_test.cc request_test.cc
          router_test.cc
          http/anthropic_test.cc http/openai_test.cc
  DEPS baton_router GTest::gmock)
