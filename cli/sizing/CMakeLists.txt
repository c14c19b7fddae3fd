baton_library(baton_sizing SOURCES commands.cc DEPS baton_cli)
target_compile_options(baton_sizing PRIVATE -O0)
