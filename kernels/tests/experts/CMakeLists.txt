baton_test(kernels_experts_test SOURCES mix_test.cc route_test.cc
           DEPS baton_kernels_testing)
