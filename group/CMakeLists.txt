baton_library(baton_group
  SOURCES calls.cc group.cc handshake.cc join.cc local_ranks.cc socket.cc
  DEPS baton_process baton_security)

baton_program(baton-collectives-bench SOURCES bench.cc
              DEPS baton_group baton_kernels)

if(BATON_TESTS)
  baton_program(group_member SOURCES testing/member.cc DEPS baton_group)
  baton_test(group_test SOURCES group_test.cc DEPS baton_group)
  set_target_properties(group_member group_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
  add_dependencies(group_test group_member)
endif()
