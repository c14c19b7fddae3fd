target_sources(baton_kernels_cuda PRIVATE logits.cu ops.cc top_k.cu vectors.cu)
