if(BATON_TESTS)
  # Preloaded into workers, so it cannot depend on a sanitizer's runtime.
  add_library(detour MODULE detour.cc)
  baton_target_defaults(detour)
  target_compile_options(detour PRIVATE -fno-sanitize=all)
  target_link_options(detour PRIVATE -fno-sanitize=all)
  set_target_properties(detour PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()
