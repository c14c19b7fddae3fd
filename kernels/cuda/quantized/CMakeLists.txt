target_sources(baton_kernels_cuda PRIVATE
  block_scaled.cu block_scaled_trial.cc dense.cc few_rows.cu pack_inputs.cu
  pack_weights.cu product.cu)

# Every build compiles the sm_100 kernel, so that it cannot break unnoticed.
if(NOT 100a IN_LIST architectures)
  set_source_files_properties(block_scaled.cu
    TARGET_DIRECTORY baton_kernels_cuda
    PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_100a,code=sm_100a)
endif()
