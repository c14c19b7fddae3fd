baton_test(kernels_experts_test SOURCES mix_test.cc route_test.cc
           DEPS baton_kernels_testing)
baton_program(baton-expert-bench SOURCES bench.cc DEPS baton_kernels_testing)
