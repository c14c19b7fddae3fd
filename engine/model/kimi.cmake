target_sources(baton_engine_plan PRIVATE kimi.cc)
