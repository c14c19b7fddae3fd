target_sources(baton_kernels_cpu PRIVATE ops.cc)
