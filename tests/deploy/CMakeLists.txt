# With the stubs that the build has anyway; its own project takes a minute.
if(BATON_TESTS)
  baton_program(example_client
    SOURCES ${BATON_ROOT}/examples/cpp/client.cc
    DEPS baton_proto_inference)
  target_compile_options(example_client PRIVATE -O0)
  set_target_properties(example_client PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()
