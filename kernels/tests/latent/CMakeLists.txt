baton_library(baton_latent_testing SOURCES reference.cc
              DEPS baton_kernels_testing)
baton_test(kernels_latent_test SOURCES latent_test.cc DEPS baton_latent_testing)
baton_program(baton-latent-bench SOURCES bench.cc DEPS baton_latent_testing)
