target_sources(baton_kernels_cuda PRIVATE
  combine.cu dispatch.cu pack.cu product.cu route.cu mix.cc ops.cc weights.cc)
