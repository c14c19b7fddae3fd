baton_library(baton_router
  SOURCES client_json.cc diagnosis.cc fleet.cc generation.cc metrics.cc
          output.cc placement.cc registry.cc request.cc router.cc
          served_model.cc task_pool.cc tokenize.cc grpc/services.cc
          http/anthropic_request.cc http/anthropic_response.cc http/errors.cc
          http/json_writer.cc http/reply.cc http/request_fields.cc
          http/token_routes.cc
          http/json_fields.cc http/openai_request.cc http/openai_response.cc
          http/routes.cc
          access.cc grpc/listener.cc http/gate.cc
  DEPS baton_grpc baton_text baton_proto_admin baton_proto_inference
       baton_proto_worker absl::cord baton_http baton_status_metrics)

baton_program(baton-router SOURCES main.cc DEPS baton_router)

baton_test(router_test
  SOURCES fleet_test.cc output_test.cc placement_test.cc request_test.cc
          router_test.cc access_test.cc http/openai_test.cc
          http/anthropic_test.cc
  DEPS baton_router GTest::gmock)
