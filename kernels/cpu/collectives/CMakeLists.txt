target_sources(baton_kernels_cpu PRIVATE messages.cc ops.cc shared_memory.cc)
