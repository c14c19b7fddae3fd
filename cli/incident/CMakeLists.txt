baton_library(baton_incident
  SOURCES commands.cc controls.cc requests.cc screen.cc top.cc top_view.cc
  DEPS baton_cli)
target_compile_options(baton_incident PRIVATE -O0)
