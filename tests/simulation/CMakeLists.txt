if(NOT BATON_TESTS)
  return()
endif()

# The scheduler's own test uses this too.
baton_library(baton_model_device SOURCES model_device.cc DEPS baton_engine)

# Optimised, unlike a baton_test. It takes two of the router's files rather than
# its library, so that a sanitizer build need not compile the HTTP server.
add_executable(simulation
  client.cc clock.cc cluster.cc decode_worker.cc engine.cc link.cc main.cc
  network.cc prefill_worker.cc prompt_import.cc router.cc scenario.cc worker.cc
  ${BATON_ROOT}/router/fleet.cc ${BATON_ROOT}/router/placement.cc)
baton_target_defaults(simulation)
target_link_libraries(simulation
  PRIVATE baton_model_device baton_proto_admin baton_worker)
add_test(NAME simulation COMMAND simulation)
set_tests_properties(simulation PROPERTIES TIMEOUT 300)
