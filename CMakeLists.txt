cmake_minimum_required(VERSION 3.25)

file(STRINGS VERSION BATON_VERSION)
project(baton VERSION ${BATON_VERSION} LANGUAGES C CXX)

include(cmake/options.cmake)
include(cmake/dependencies.cmake)

foreach(folder common proto kernels engine engine/vision group kvtransfer text worker
               prefill_worker decode_worker router cli cli/install tests/deploy
               tests/faults tests/fuzz tests/sanitizers tests/simulation
               tests/speculation)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

include(cmake/install.cmake)
