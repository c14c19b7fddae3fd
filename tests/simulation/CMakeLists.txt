if(NOT BATON_TESTS)
  return()
endif()

# The scheduler's own test uses this too.
baton_library(baton_model_device SOURCES model_device.cc DEPS baton_engine)

# Optimised, unlike a baton_test.
add_executable(simulation
  client.cc clock.cc cluster.cc decode_worker.cc engine.cc link.cc main.cc
  network.cc prefill_worker.cc prompt_import.cc router.cc scenario.cc worker.cc)
baton_target_defaults(simulation)
target_link_libraries(simulation
  PRIVATE baton_model_device baton_fleet baton_worker)
baton_program(routing_bench
  SOURCES ${BATON_ROOT}/bench/routing.cc DEPS baton_simulated_fleet)
set_target_properties(routing_bench PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)

add_test(NAME simulation COMMAND simulation)
set_tests_properties(simulation PROPERTIES TIMEOUT 300)
