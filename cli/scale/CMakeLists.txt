baton_library(baton_scale SOURCES commands.cc DEPS baton_cli)
target_compile_options(baton_scale PRIVATE -O0)
