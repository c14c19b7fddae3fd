target_sources(baton_kernels_cpu PRIVATE attention.cc ops.cc rows.cc)
