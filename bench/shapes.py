"""The steps that the targets name, and the least that each must read and compute."""

from typing import Any, NamedTuple


class Shape(NamedTuple):
    seqs: int
    keys: int  # Of each sequence, its own rows included.
    rows: int = 1

    def __str__(self) -> str:
        if self.rows > 1:
            return f"Prefill, {self.rows:,} tokens"
        return f"Decode, batch {self.seqs}, {self.keys:,} keys"


ALONE = Shape(1, 256)
LONG = Shape(1, 32768)
MIDDLING = Shape(64, 4096)
FULL = Shape(256, 1024)
PREFILL = Shape(1, 4096, 4096)
LONG_PREFILL = Shape(1, 8192, 8192)


def _layer_weights(config: Any) -> int:
    heads = config.num_attention_heads + config.num_key_value_heads
    return int(config.hidden_size * (2 * heads * config.head_dim + 3 * config.intermediate_size))


def weight_bytes(config: Any) -> int:
    """That a step reads in BF16: the layers and the head, and of the embeddings next to nothing."""
    head = config.vocab_size * config.hidden_size
    return int(2 * (config.num_hidden_layers * _layer_weights(config) + head))


def key_bytes(config: Any) -> int:
    """Of one token's keys and values in one layer."""
    return int(4 * config.num_key_value_heads * config.head_dim)


def floor_rate(config: Any, bandwidth: float, batch: int, context: float) -> float:
    """The tokens a second of decode steps that did nothing but read weights and cache."""
    cache = batch * context * config.num_hidden_layers * key_bytes(config)
    return float(batch * bandwidth / (weight_bytes(config) + cache))


def attention_flops(config: Any, tokens: int) -> int:
    """Of one layer over a whole prompt, counting only the causal half."""
    return int(2 * tokens * tokens * config.num_attention_heads * config.head_dim)


def prefill_flops(config: Any, tokens: int) -> int:
    """Only the row that samples needs the last feed-forward block."""
    layer = 2 * tokens * _layer_weights(config) + attention_flops(config, tokens)
    spared = 6 * (tokens - 1) * config.hidden_size * config.intermediate_size
    return int(config.num_hidden_layers * layer - spared)
