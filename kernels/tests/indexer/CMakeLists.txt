baton_library(baton_indexer_testing SOURCES layer.cc reference.cc
              DEPS baton_kernels_testing)
baton_test(kernels_indexer_test SOURCES fp8_test.cc indexer_test.cc
           DEPS baton_indexer_testing)
baton_program(baton-indexer-bench SOURCES bench.cc DEPS baton_indexer_testing)
