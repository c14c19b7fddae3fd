if(NOT BATON_TESTS)
  return()
endif()

# References and bulk data handling, which unlike test bodies need optimising.
baton_library(baton_kernels_testing
  SOURCES attention_cases.cc reference.cc rig.cc sequences.cc tensor.cc
          timing.cc
  DEPS baton_kernels)

baton_test(kernels_test
  SOURCES device_test.cc matmul_test.cc rowwise_test.cc
          sampling_test.cc step_test.cc
  DEPS baton_kernels_testing Threads::Threads)

baton_test(kernels_attention_test
  SOURCES attention_test.cc dealt_test.cc kv_codec_test.cc prompt_test.cc
          rope_attend_test.cc rope_test.cc window_test.cc
  DEPS baton_kernels_testing)

file(GLOB families CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(family IN LISTS families)
  get_filename_component(family ${family} DIRECTORY)
  add_subdirectory(${family})
endforeach()

if(NOT TARGET baton_kernels_cpu)
  return()
endif()
target_compile_definitions(baton_kernels_testing PRIVATE BATON_HAS_CPU_BACKEND)

# A machine picks only its widest vectors. Run the narrower kernels too, on the
# cases that say most for their time.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(cases "Step*cpu*:Rowwise*cpu*:MatMul*Reference/cpu*:Sampling*Ties*cpu*")
  foreach(simd AVX2 SSSE3)
    add_test(NAME kernels_test_${simd} COMMAND kernels_test
      --gtest_filter=${cases})
    add_test(NAME kernels_attention_test_${simd} COMMAND kernels_attention_test
      --gtest_filter=*Ragged*cpu*:*Masked*cpu*:Rope*cpu*)
    set_tests_properties(kernels_test_${simd} kernels_attention_test_${simd}
      PROPERTIES
      ENVIRONMENT BATON_TEST_SIMD=${simd} TIMEOUT 300)
  endforeach()
endif()
