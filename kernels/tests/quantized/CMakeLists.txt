target_sources(baton_kernels_testing PRIVATE formats.cc)
baton_test(kernels_quantized_test SOURCES quantized_test.cc
           DEPS baton_kernels_testing)
