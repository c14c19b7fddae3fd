# scripts/setup unpacks a UCX with CUDA support into .deps/ucx.
set(ucx_root $ENV{BATON_UCX_ROOT})
if(NOT ucx_root)
  set(ucx_root ${BATON_ROOT}/.deps/ucx)
endif()
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h HINTS ${ucx_root}/include REQUIRED)
foreach(library ucp ucs)
  find_library(UCX_${library} ${library} HINTS ${ucx_root}/lib REQUIRED)
endforeach()

baton_library(baton_kvtransfer
  SOURCES arrivals.cc link.cc manifest.cc page_parts.cc rpc_service.cc service.cc
          session.cc spare_page.cc staging.cc transfer_plan.cc
          ranks/crew.cc ranks/rank.cc ranks/rank_plan.cc
          ranks/relayed_session.cc ranks/route.cc
          ucx/asked_reads.cc ucx/context.cc ucx/endpoint.cc ucx/port_range.cc
          ucx/staging_buffers.cc ucx/transport.cc ucx/worker.cc
  DEPS baton_group baton_grpc baton_ops baton_proto_transfer
       ${UCX_ucp} ${UCX_ucs})
target_include_directories(baton_kvtransfer SYSTEM PRIVATE ${UCX_INCLUDE_DIR})

if(TARGET baton_nccl)
  target_sources(baton_kvtransfer
    PRIVATE nccl/communicator.cc nccl/transport.cc)
  target_link_libraries(baton_kvtransfer PRIVATE baton_nccl)
else()
  message(STATUS "Building without NCCL")
  target_sources(baton_kvtransfer PRIVATE nccl/no_nccl.cc)
endif()

if(BATON_TESTS)
  baton_library(baton_transfer_sides
    SOURCES testing/sides.cc
    DEPS baton_kvtransfer baton_kernels)
  baton_program(transfer_peer
    SOURCES testing/peer_main.cc
    DEPS baton_transfer_sides)
  baton_program(transfer_bench
    SOURCES ${BATON_ROOT}/bench/transfer.cc
    DEPS baton_transfer_sides)
  target_include_directories(transfer_bench SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
  baton_test(kvtransfer_test
    SOURCES conformance_test.cc page_parts_test.cc protocol_test.cc
            ranks/groups_test.cc ranks/rank_plan_test.cc
    DEPS baton_transfer_sides)
  set_target_properties(transfer_peer transfer_bench kvtransfer_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
  add_dependencies(kvtransfer_test transfer_peer)
  add_dependencies(transfer_bench transfer_peer)
endif()
