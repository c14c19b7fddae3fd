target_sources(baton_kernels_cpu PRIVATE logits.cc ops.cc top_k.cc vectors.cc)
