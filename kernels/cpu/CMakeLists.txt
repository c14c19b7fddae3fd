baton_library(baton_kernels_cpu
  SOURCES attention.cc device.cc host_limits.cc indexing.cc matmul.cc matrix.cc
          memory.cc rope.cc rowwise.cc rowwise_ops.cc sample.cc stream.cc
          thread_pool.cc
  DEPS baton_ops hwy::hwy Threads::Threads)
# A multiply and an add are fused only where the source says so. Left to the
# compiler, two paths to the same value could round differently.
target_compile_options(baton_kernels_cpu PRIVATE -ffp-contract=off)

baton_test(kernels_cpu_test SOURCES cpu_test.cc DEPS baton_kernels_cpu)

if(BATON_TESTS)
  baton_program(host_bandwidth_bench
    SOURCES ${BATON_ROOT}/bench/host_bandwidth.cc DEPS baton_kernels_cpu)
  set_target_properties(host_bandwidth_bench PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()

foreach(family block_sparse collectives experts indexer latent speculation
               vision)
  add_subdirectory(${family})
endforeach()
