baton_library(baton_worker
  SOURCES convert.cc lifetime.cc membership.cc metrics_service.cc network.cc
          options.cc runtime.cc status_service.cc transfers.cc worker.cc
  DEPS baton_engine baton_grammar baton_grpc baton_kernels baton_kvtransfer
       baton_proto_worker baton_http baton_status_metrics)

# Routers report their workers with it too, so it knows nothing of the engine.
baton_library(baton_status_metrics
  SOURCES status_metrics.cc
  DEPS baton_metrics baton_proto_types)
