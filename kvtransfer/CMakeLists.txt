# scripts/setup unpacks a UCX with CUDA support into .deps/ucx.
set(ucx_root $ENV{BATON_UCX_ROOT})
if(NOT ucx_root)
  set(ucx_root ${BATON_ROOT}/.deps/ucx)
endif()
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h HINTS ${ucx_root}/include REQUIRED)
find_library(UCX_UCP ucp HINTS ${ucx_root}/lib REQUIRED)
find_library(UCX_UCS ucs HINTS ${ucx_root}/lib REQUIRED)

baton_library(baton_kvtransfer
  SOURCES manifest.cc service.cc transfer_plan.cc ucx/context.cc
          ucx/transport.cc
  DEPS baton_common baton_ops baton_proto_transfer ${UCX_UCP} ${UCX_UCS})
target_include_directories(baton_kvtransfer SYSTEM PRIVATE ${UCX_INCLUDE_DIR})

baton_test(kvtransfer_test
  SOURCES kvtransfer_test.cc
  DEPS baton_kvtransfer baton_kernels)
