baton_library(baton_block_sparse_testing
  SOURCES reference.cc DEPS baton_kernels_testing)
baton_test(kernels_block_sparse_test
  SOURCES attend_test.cc select_test.cc DEPS baton_block_sparse_testing)
baton_program(baton-attention-bench
  SOURCES bench.cc DEPS baton_block_sparse_testing)
