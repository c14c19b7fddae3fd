target_sources(baton_engine_plan PRIVATE
  config.cc config_reader.cc context_team.cc decoder.cc decoder_layer.cc
  deepseek.cc device_arena.cc experts.cc gated_mlp.cc gemma.cc gemma_inputs.cc
  gemma_layer.cc generation_config.cc grouped_attention.cc kimi.cc
  latent_attention.cc llama.cc minimax.cc model_loader.cc qwen.cc rope.cc
  routed_experts.cc shard.cc split_ops.cc token_indexer.cc workload.cc)

baton_test(shard_test SOURCES shard_test.cc
           DEPS baton_engine_plan baton_collectives_testing)
