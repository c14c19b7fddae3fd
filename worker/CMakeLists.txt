baton_library(baton_worker
  SOURCES convert.cc options.cc runtime.cc status_service.cc worker.cc
  DEPS baton_engine baton_grammar baton_grpc baton_kernels baton_kvtransfer
       baton_proto_worker baton_http baton_status_metrics)
target_sources(baton_worker PRIVATE metrics_service.cc network.cc)

# Routers report their workers with it too, so it knows nothing of the engine.
baton_library(baton_status_metrics
  SOURCES status_metrics.cc
  DEPS baton_metrics baton_proto_types)

file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
