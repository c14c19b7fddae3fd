baton_test(speculation_ops_test
  SOURCES speculation_test.cc
  DEPS baton_kernels_testing)
