set(BATON_CUDA_ARCHITECTURES "" CACHE STRING
    "GPUs to build for, such as 80;90a;80-virtual. Empty: this machine's, or 90a")

if(BATON_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc
               HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin
               PATHS /usr/local/cuda)
endif()
if(NOT BATON_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Building without CUDA")
  baton_library(baton_kernels_cuda SOURCES no_cuda.cc DEPS baton_ops)
  return()
endif()

enable_language(CUDA)
find_package(CUDAToolkit 12.8 REQUIRED)
set_property(GLOBAL PROPERTY BATON_CUDA_VERSION ${CMAKE_CUDA_COMPILER_VERSION})

set(architectures ${BATON_CUDA_ARCHITECTURES})
if(NOT architectures)
  string(REGEX MATCHALL "([89]|1[0-9])[0-9]" architectures
         "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
  list(TRANSFORM architectures REPLACE "^(90|100)$" "\\1a")
endif()
if(NOT architectures)
  set(architectures 90a)
endif()
string(JOIN "," architecture_names ${architectures})
message(STATUS "Building CUDA kernels for ${architecture_names}")

# CMake 3.25.1 knows neither nvcc's flag for C++20 nor the "a" suffix.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(nvcc_flags --expt-relaxed-constexpr -Werror=all-warnings
    -Xcompiler=-Wall,-Wextra,-Werror,-Wno-missing-field-initializers)
foreach(architecture IN LISTS architectures)
  if(architecture MATCHES "^(.+)-virtual$")
    list(APPEND nvcc_flags
         -gencode=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
  else()
    list(APPEND nvcc_flags
         -gencode=arch=compute_${architecture},code=sm_${architecture})
  endif()
endforeach()

# Sanitizer flags are for the host compiler, and nvcc would refuse them.
get_directory_property(host_options COMPILE_OPTIONS)
list(TRANSFORM host_options REPLACE "," "$<COMMA>")
list(TRANSFORM host_options REPLACE "^.+$" "$<$<COMPILE_LANGUAGE:CXX>:\\0>")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${host_options}")

baton_library(baton_kernels_cuda
  SOURCES
    attention.cu attention_fold.cu attention_plan.cu attention_quantized.cu
    attention_decode.cu attention_decode_plan.cu attention_prefill.cu
    checksum.cu copy_pages.cu
    gemm.cu gemm_epilogue.cu gemm_few_rows.cu gemm_probe.cu gemm_warpgroup.cu
    indexing.cu rms_norm.cu rope.cu
    rowwise_ops.cu sample.cu
    cublas_lt.cc device.cc matmul.cc matmul_tuner.cc matrix_store.cc
    page_mover.cc runtime.cc tensor_map.cc upload_ring.cc
  DEPS baton_ops)
# Static, so that programs start on machines with no CUDA libraries.
target_link_libraries(baton_kernels_cuda
  PRIVATE CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(baton_kernels_cuda PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY None)
target_compile_options(baton_kernels_cuda
  PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
target_compile_definitions(baton_kernels_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:BATON_CUDA_ARCHITECTURES=\"${architecture_names}\">"
  "$<$<COMPILE_LANGUAGE:CXX>:BATON_CUDA_LIBRARY_DIR=\"${CUDAToolkit_LIBRARY_DIR}\">")

baton_library(baton_synthetic_model SOURCES synthetic_model.cc DEPS baton_ops)
baton_program(baton-kernel-bench SOURCES bench.cc
              DEPS baton_kernels_cuda baton_synthetic_model)
baton_test(kernels_cuda_test SOURCES cuda_test.cc
           DEPS baton_kernels_cuda baton_synthetic_model)
baton_test(kernels_gemm_test SOURCES gemm_test.cc
           DEPS baton_kernels_cuda CUDA::cudart_static)

foreach(family block_sparse collectives experts indexer latent quantized
               speculation vision)
  add_subdirectory(${family})
endforeach()
