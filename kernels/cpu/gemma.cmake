target_sources(baton_kernels_cpu PRIVATE rowwise_ops.cc)
