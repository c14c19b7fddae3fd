target_sources(baton_kernels_cuda PRIVATE
  ops.cc patches.cu rows.cu store_heads.cu warp_attention.cu
  warpgroup_attention.cu)
