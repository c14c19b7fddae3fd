if(NOT BATON_TESTS)
  return()
endif()

# References and bulk data handling, which unlike test bodies need optimising.
baton_library(baton_kernels_testing
  SOURCES reference.cc rig.cc sequences.cc tensor.cc
  DEPS baton_kernels)

baton_test(kernels_test
  SOURCES attention_test.cc device_test.cc matmul_test.cc rowwise_test.cc
          sampling_test.cc step_test.cc
  DEPS baton_kernels_testing Threads::Threads)

if(TARGET baton_kernels_cpu)
  target_compile_definitions(baton_kernels_testing PRIVATE BATON_HAS_CPU_BACKEND)
endif()
