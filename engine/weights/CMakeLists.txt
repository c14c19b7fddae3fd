target_sources(baton_engine_plan PRIVATE checkpoint.cc safetensors.cc)
