foreach(shell bash zsh fish)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/completion.${shell})
  file(READ ${script} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
endforeach()
configure_file(completion_scripts.h.in completion_scripts.h @ONLY)

baton_library(baton_install
  SOURCES completion.cc download.cc secret.cc
  DEPS baton_cli baton_kube)
target_include_directories(baton_install PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(baton_install PRIVATE -O0)
target_link_libraries(baton PRIVATE baton_install)
