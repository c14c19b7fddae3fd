baton_library(baton_worker
  SOURCES convert.cc options.cc runtime.cc worker.cc
  DEPS baton_engine baton_grpc baton_kernels baton_kvtransfer
       baton_proto_worker)
