target_sources(baton_engine_plan PRIVATE
  speculation/assistant.cc speculation/assistant_config.cc)
