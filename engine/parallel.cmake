target_sources(baton_engine_plan PRIVATE model/shard.cc)
target_sources(baton_engine PRIVATE parallel/orders.cc)

baton_test(parallel_test SOURCES parallel/parallel_test.cc DEPS baton_engine)
