target_sources(baton_engine_plan PRIVATE
  config.cc config_reader.cc decoder.cc decoder_layer.cc device_arena.cc
  gated_mlp.cc generation_config.cc grouped_attention.cc llama.cc
  model_loader.cc qwen.cc rope.cc workload.cc)
