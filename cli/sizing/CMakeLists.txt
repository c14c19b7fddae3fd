# It has no clock and makes no call.
baton_library(baton_sizing_policy
  SOURCES autoscaler.cc capacity.cc load_meter.cc recommend.cc
  DEPS baton_common)
target_compile_options(baton_sizing_policy PRIVATE -O1)

# For `baton plan`.
target_sources(baton_cli PRIVATE cost_sheet.cc fleet_plan.cc measure.cc)
target_link_libraries(baton_cli PUBLIC baton_sizing_policy)

baton_library(baton_sizing SOURCES commands.cc DEPS baton_cli baton_scale)
target_compile_options(baton_sizing PRIVATE -O0)

if(BATON_TESTS)
  set(bench ${BATON_ROOT}/bench)
  baton_library(baton_simulated_fleet
    SOURCES ${bench}/simulated_fleet.cc ${bench}/sweep.cc ${bench}/hindsight.cc
    DEPS baton_engine baton_fleet baton_sizing_policy baton_trace)
  baton_program(sizing_bench
    SOURCES ${bench}/sizing.cc DEPS baton_simulated_fleet)
  target_compile_options(sizing_bench PRIVATE -O0)
  set_target_properties(sizing_bench PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()

baton_test(sizing_test SOURCES autoscaler_test.cc DEPS baton_simulated_fleet)
