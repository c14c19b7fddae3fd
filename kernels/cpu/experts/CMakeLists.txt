target_sources(baton_kernels_cpu PRIVATE mix.cc ops.cc route.cc)
