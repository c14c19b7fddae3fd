target_sources(baton_kernels_cuda PRIVATE rowwise_ops.cu)
