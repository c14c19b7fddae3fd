target_sources(baton_kernels_cuda PRIVATE
  fold.cu general_attention.cu head_products.cu ops.cc own_keys.cu plan.cu
  store.cu warpgroup_attention.cu)
