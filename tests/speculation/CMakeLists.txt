baton_test(withheld_kv_test
  SOURCES withheld_kv_test.cc
  DEPS baton_engine baton_kernels)
