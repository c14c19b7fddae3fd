target_sources(baton_engine_plan
  PRIVATE checkpoint.cc pickle.cc pytorch.cc safetensors.cc stored_tensor.cc
          zip.cc)

baton_test(weights_test
  SOURCES checkpoint_test.cc pickle_test.cc
  DEPS baton_engine_plan GTest::gmock)
