# Linked into every program of a ThreadSanitizer build. Other builds list it
# only for the linter's sake.
add_library(baton_tsan_support OBJECT EXCLUDE_FROM_ALL
  absl_mutex.cc tsan_suppressions.cc)
baton_target_defaults(baton_tsan_support)
target_compile_options(baton_tsan_support PRIVATE -fno-sanitize=all)
target_link_libraries(baton_tsan_support
  PUBLIC absl::synchronization ${CMAKE_DL_LIBS})
# Shared libraries must see these definitions.
target_link_options(baton_tsan_support INTERFACE -rdynamic)

# Instrumented, these two loops make a long prompt take minutes. They start no
# thread, take no lock and write no cache page.
if(BATON_SANITIZE STREQUAL "thread")
  set_source_files_properties(
    ${BATON_ROOT}/kernels/cpu/attention.cc ${BATON_ROOT}/kernels/cpu/matmul.cc
    TARGET_DIRECTORY baton_kernels_cpu
    PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
endif()
