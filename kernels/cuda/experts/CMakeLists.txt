target_sources(baton_kernels_cuda PRIVATE
  combine.cu dispatch.cu pack.cu product.cu route.cu ops.cc weights.cc)

baton_program(baton-expert-bench SOURCES bench.cc
              DEPS baton_kernels_cuda CUDA::cudart_static)
