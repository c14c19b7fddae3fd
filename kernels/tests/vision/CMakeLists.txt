baton_library(baton_vision_testing
  SOURCES reference.cc DEPS baton_kernels_testing)
baton_test(kernels_vision_test
  SOURCES vision_test.cc DEPS baton_vision_testing)
