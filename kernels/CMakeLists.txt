# Also configures alone: cmake -S kernels -B build-kernels -G Ninja
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(baton_kernels LANGUAGES CXX)
  include(../cmake/options.cmake)
endif()

baton_library(baton_ops SOURCES dtype.cc)

foreach(folder cpu cuda tests)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
