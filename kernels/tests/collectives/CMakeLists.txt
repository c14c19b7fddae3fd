baton_library(baton_collectives_testing SOURCES checks.cc forked_ranks.cc
              DEPS baton_kernels_testing)
baton_test(kernels_collectives_test SOURCES collectives_test.cc
           DEPS baton_collectives_testing)
