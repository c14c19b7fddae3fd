# Also configures alone: cmake -S kernels -B build-kernels -G Ninja
# Then the CPU back end is left out if Highway is not installed.
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(baton_kernels LANGUAGES CXX)
  include(../cmake/options.cmake)
  find_package(hwy QUIET)
else()
  find_package(hwy REQUIRED)
endif()

baton_library(baton_ops
  SOURCES block_sparse_ops.cc collective_ops.cc communicator.cc
          communicator_join.cc dtype.cc expert_ops.cc host_matrix.cc
          indexer_ops.cc kv_codec.cc latent_format.cc
  DEPS Threads::Threads)

add_library(baton_kernels INTERFACE)
target_link_libraries(baton_kernels INTERFACE baton_ops)

if(hwy_FOUND)
  add_subdirectory(cpu)
  target_link_libraries(baton_kernels INTERFACE baton_kernels_cpu)
else()
  message(STATUS "Highway not found: leaving out the CPU back end")
endif()

foreach(folder cuda tests)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
if(TARGET baton_kernels_cuda)
  target_link_libraries(baton_kernels INTERFACE baton_kernels_cuda)
endif()
