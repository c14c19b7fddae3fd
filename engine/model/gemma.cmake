target_sources(baton_engine_plan PRIVATE gemma.cc gemma_inputs.cc gemma_layer.cc)
