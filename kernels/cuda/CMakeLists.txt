baton_library(baton_kernels_cuda SOURCES no_cuda.cc DEPS baton_ops)
