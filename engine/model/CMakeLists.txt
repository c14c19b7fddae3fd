target_sources(baton_engine_plan PRIVATE
  config.cc config_reader.cc decoder.cc decoder_layer.cc deepseek.cc
  device_arena.cc experts.cc gated_mlp.cc generation_config.cc
  grouped_attention.cc latent_attention.cc llama.cc minimax.cc model_loader.cc
  qwen.cc rope.cc token_indexer.cc workload.cc)

file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
