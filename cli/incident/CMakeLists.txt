baton_library(baton_incident SOURCES commands.cc DEPS baton_cli)
target_compile_options(baton_incident PRIVATE -O0)
