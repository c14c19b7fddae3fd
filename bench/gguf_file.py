"""Rewrites a Llama checkpoint as the GGUF file that llama.cpp reads, with the same bits."""

import json
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file


def _pairs_adjacent(weights: torch.Tensor, heads: int) -> torch.Tensor:
    """transformers rotates a head's element with the one half a head on; llama.cpp, the next."""
    return weights.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    vocabulary = gguf.BpeVocab(folder)
    tokens = list(vocabulary.all_tokens())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _, _ in tokens])
    writer.add_token_types([kind for _, _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def write(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        assert weights.dtype == torch.bfloat16, name
        if name.endswith("q_proj.weight"):
            weights = _pairs_adjacent(weights, heads)
        elif name.endswith("k_proj.weight"):
            weights = _pairs_adjacent(weights, kv_heads)
        renamed = names.get_name(name, try_suffixes=[".weight"])
        if weights.dim() == 1:  # Both engines hold a norm's weights in float32.
            writer.add_tensor(renamed, weights.float().numpy())
        else:
            bits = weights.contiguous().view(torch.uint8).numpy()
            writer.add_tensor(renamed, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
