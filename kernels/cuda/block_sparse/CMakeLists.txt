target_sources(baton_kernels_cuda
  PRIVATE attend.cu ops.cc score.cu top_blocks.cu)
