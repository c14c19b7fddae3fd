target_sources(baton_engine_plan
  PRIVATE checkpoint.cc module_pattern.cc pickle.cc pytorch.cc
          quantized_tensors.cc safetensors.cc stored_tensor.cc
          weight_quantization.cc zip.cc)
pkg_check_modules(MODULE_PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
target_link_libraries(baton_engine_plan PRIVATE PkgConfig::MODULE_PCRE2)

baton_test(weights_test
  SOURCES checkpoint_test.cc pickle_test.cc
  DEPS baton_engine_plan GTest::gmock)
