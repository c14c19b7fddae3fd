target_sources(baton_kernels_cuda PRIVATE ops.cc patches.cu)
