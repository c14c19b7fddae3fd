# What needs a model's files and no back end. The CLI links this alone.
baton_library(baton_engine_plan
  SOURCES footprint.cc model_parts.cc options.cc plan.cc step_limits.cc
          cache/cache_binder.cc cache/layout.cc speculation/assistant.cc
          speculation/assistant_config.cc speculation/draft_config.cc
          speculation/drafter.cc speculation/eagle3.cc
          speculation/layer_drafter.cc speculation/mtp.cc
  DEPS baton_common baton_ops)
add_subdirectory(model)
add_subdirectory(weights)

get_property(cuda_version GLOBAL PROPERTY BATON_CUDA_VERSION)
set(build_id ${CMAKE_CURRENT_BINARY_DIR}/build_id.cc)
add_custom_target(baton_build_id BYPRODUCTS ${build_id}
  COMMAND ${CMAKE_COMMAND} -DROOT=${BATON_ROOT} -DOUTPUT=${build_id}
          -DCOMPILERS=${CMAKE_CXX_COMPILER_VERSION}/${cuda_version}
          -P ${BATON_ROOT}/cmake/build_id.cmake)

baton_library(baton_engine
  SOURCES device_table.cc engine.cc loaded_model.cc mailbox.cc request.cc
          request_report.cc
          prompt_scorer.cc scheduler.cc scheduler_admission.cc
          scheduler_results.cc sequence.cc sequence_pages.cc
          step_inputs.cc step_masks.cc step_runner.cc step_timer.cc
          cache/cache_journal.cc cache/host_memory.cc cache/host_tier.cc
          cache/page_pool.cc cache/window_pages.cc
          parallel/agreement.cc parallel/follower.cc parallel/joint_cache.cc
          parallel/orders.cc parallel/own_steps.cc parallel/pace.cc
          parallel/rank_links.cc parallel/schedulers.cc
          parallel/shared_steps.cc speculation/acceptance.cc
          speculation/calibration.cc speculation/draft_budget.cc
          speculation/speculator.cc speculation/step_costs.cc
          ${build_id}
  DEPS baton_engine_plan baton_group baton_prefix_key)

baton_test(engine_test
  SOURCES engine_test.cc plan_test.cc scheduler_test.cc
          scheduler_host_test.cc scheduler_reuse_test.cc cache/cache_test.cc
          speculation/draft_budget_test.cc speculation/drafter_test.cc
  DEPS baton_engine baton_kernels baton_model_device)
baton_test(planes_test SOURCES cache/planes_test.cc DEPS baton_ops baton_common)
baton_test(parallel_test SOURCES parallel/parallel_test.cc DEPS baton_engine)
baton_test(lockstep_test
  SOURCES parallel/lockstep_test.cc parallel/schedulers_test.cc
  DEPS baton_engine baton_kernels baton_model_device)

if(BATON_TESTS)
  baton_program(long_context_bench
    SOURCES ${BATON_ROOT}/bench/long_context.cc
    DEPS baton_engine_plan baton_kernels)
  target_compile_options(long_context_bench PRIVATE -O1)
  baton_program(speculation_bench
    SOURCES ${BATON_ROOT}/bench/speculation.cc
    DEPS baton_engine baton_kernels absl::strings)
  set_target_properties(long_context_bench speculation_bench PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()
