target_sources(baton_engine_plan PRIVATE
  image_cache.cc image_feeder.cc vision_config.cc)
target_link_libraries(baton_engine_plan PUBLIC baton_image_format)