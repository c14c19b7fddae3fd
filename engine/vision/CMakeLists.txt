target_sources(baton_engine_plan PRIVATE
  gemma_tower.cc image_cache.cc image_feeder.cc kimi_tower.cc load.cc
  minimax_tower.cc tower.cc vision_config.cc)
target_link_libraries(baton_engine_plan PUBLIC baton_image_format)

if(BATON_TESTS)
  baton_program(tower_bench
    SOURCES ${BATON_ROOT}/bench/tower.cc DEPS baton_engine_plan baton_kernels)
  set_target_properties(tower_bench PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()
