# Compiler settings and target helpers. Needs no third-party package but
# GoogleTest, so that kernels/ can include it when configured alone.
include_guard(GLOBAL)

get_filename_component(BATON_ROOT ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)

option(BATON_TESTS "Build the tests" ON)
option(BATON_CUDA "Build the CUDA back end if a toolkit is found" ON)
set(BATON_SANITIZE "" CACHE STRING "A value for -fsanitize=, or empty")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(BATON_CCACHE ccache)
if(BATON_CCACHE)
  # Relative paths let every checkout and build folder share one cache.
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${BATON_ROOT}
      CCACHE_NOHASHDIR=1 ${BATON_CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
endif()
find_program(BATON_MOLD mold)
if(BATON_MOLD)
  add_link_options($<$<LINK_LANGUAGE:CXX>:-fuse-ld=mold>)
endif()
add_link_options(LINKER:--as-needed)
if(BATON_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${BATON_SANITIZE}
                      -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # With a sanitizer, GCC takes a moved std::optional for uninitialised, and
  # warns that it cannot see Asio's fences.
  add_compile_options(
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized;-Wno-tsan>")
  add_link_options(-fsanitize=${BATON_SANITIZE})
endif()

find_package(Threads REQUIRED)
if(BATON_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

function(baton_target_defaults name)
  target_include_directories(${name} PUBLIC ${BATON_ROOT})
  # Designated initialisers leave fields at their defaults on purpose, and
  # GCC 12's -Wrestrict misfires on std::string concatenation (GCC bug 105329).
  target_compile_options(${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Werror
      -Wno-missing-field-initializers>
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
  get_target_property(type ${name} TYPE)
  # kernels/ alone uses neither abseil nor gRPC.
  if(BATON_SANITIZE STREQUAL "thread" AND type STREQUAL "EXECUTABLE"
     AND CMAKE_PROJECT_NAME STREQUAL "baton")
    target_link_libraries(${name} PRIVATE baton_tsan_support)
  endif()
endfunction()

# baton_library(name SOURCES files... [DEPS targets...])
function(baton_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  baton_target_defaults(${name})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
endfunction()

# baton_program(name SOURCES files... [DEPS targets...]) builds bin/name.
function(baton_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  baton_target_defaults(${name})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
endfunction()

# baton_test(name SOURCES files... [DEPS targets...]) is a GoogleTest program.
function(baton_test name)
  if(NOT BATON_TESTS)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  baton_target_defaults(${name})
  # Test bodies are slow to optimise and quick to run.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${BATON_ROOT})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()
