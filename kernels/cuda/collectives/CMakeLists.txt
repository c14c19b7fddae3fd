target_sources(baton_kernels_cuda PRIVATE
  exchange.cu links.cc mapped_links.cc ops.cc)

# Only NCCL's header is needed to build: the library is loaded on first use.
find_path(NCCL_INCLUDE_DIR nccl.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${BATON_ROOT}/.deps/nccl/include)
if(NOT NCCL_INCLUDE_DIR)
  target_sources(baton_kernels_cuda PRIVATE no_nccl.cc)
  return()
endif()
baton_library(baton_nccl SOURCES nccl_library.cc
              DEPS CUDA::cudart_static ${CMAKE_DL_LIBS})
target_include_directories(baton_nccl SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
target_sources(baton_kernels_cuda PRIVATE nccl_links.cc)
target_link_libraries(baton_kernels_cuda PRIVATE baton_nccl)
