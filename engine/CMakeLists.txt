# What needs only a model's files, and no device. The CLI links this alone.
baton_library(baton_engine_plan
  SOURCES options.cc plan.cc cache/layout.cc
          model/checkpoint.cc model/config.cc model/config_reader.cc
          model/decoder_weights.cc model/generation_config.cc model/llama.cc
          model/qwen.cc model/rope.cc model/safetensors.cc
  DEPS baton_common baton_ops)

get_property(cuda_version GLOBAL PROPERTY BATON_CUDA_VERSION)
set(build_id ${CMAKE_CURRENT_BINARY_DIR}/build_id.cc)
add_custom_target(baton_build_id BYPRODUCTS ${build_id}
  COMMAND ${CMAKE_COMMAND} -DROOT=${BATON_ROOT} -DOUTPUT=${build_id}
          -DCOMPILERS=${CMAKE_CXX_COMPILER_VERSION}/${cuda_version}
          -P ${BATON_ROOT}/cmake/build_id.cmake)

baton_library(baton_engine
  SOURCES engine.cc loaded_model.cc mailbox.cc request.cc scheduler.cc
          sequence.cc step_runner.cc cache/page_pool.cc cache/prefix_key.cc
          model/decoder.cc model/device_arena.cc ${build_id}
  DEPS baton_engine_plan OpenSSL::Crypto)

baton_test(engine_test
  SOURCES engine_test.cc plan_test.cc scheduler_test.cc cache/cache_test.cc
  DEPS baton_engine baton_kernels baton_model_device)
