target_sources(baton_ops
  PRIVATE collective_ops.cc communicator.cc communicator_join.cc)
