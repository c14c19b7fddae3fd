baton_library(baton_trace SOURCES trace.cc DEPS baton_common)
target_compile_options(baton_trace PRIVATE -O1)
baton_test(trace_test SOURCES trace_test.cc DEPS baton_trace)
