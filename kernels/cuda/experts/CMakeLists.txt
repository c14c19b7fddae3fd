target_sources(baton_kernels_cuda PRIVATE
  combine.cu dispatch.cu pack.cu product.cu route.cu ops.cc weights.cc)
