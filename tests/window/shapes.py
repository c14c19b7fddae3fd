"""Gemma-4's layer patterns, and what a hand-off should move for each."""

from pathlib import Path
from typing import NamedTuple

from harness import FIXTURES
from harness.answers import pages
from harness.cluster import Json


class FixtureShape(NamedTuple):
    model: Path
    window: int
    window_tables: int

    def pages_moved(self, length: int) -> int:
        """The window reaches back from a page boundary at least 16 tokens before the end."""
        first = max((length - 16) // 16 * 16 - self.window, 0) // 16
        return pages(length) + self.window_tables * (pages(length) - first)


FIXTURE_SHAPES = [
    FixtureShape(FIXTURES / "gemma4_dense", window=24, window_tables=2),
    FixtureShape(FIXTURES / "gemma4_moe", window=40, window_tables=1),
]


class Shape(NamedTuple):
    layers: int
    period: int  # One layer in so many is full.
    shared_layers: int
    window: int
    sliding_heads: int
    full_heads: int
    sliding_dim: int = 256
    full_dim: int = 512

    def slides(self, layer: int) -> bool:
        return (layer + 1) % self.period != 0

    def kv_width(self, layer: int) -> int:
        if self.slides(layer):
            return self.sliding_heads * self.sliding_dim
        return self.full_heads * self.full_dim

    def least_bytes(self, tokens: int, element_bytes: int) -> int:
        """The full layers, and one window of the others."""
        return sum(
            2 * element_bytes * self.kv_width(i) * (self.window if self.slides(i) else tokens)
            for i in range(self.layers - self.shared_layers)
        )

    def config(self) -> Json:
        """The keys that decide the cache, for a model that is otherwise tiny."""
        return {
            "architectures": ["Gemma4ForCausalLM"],
            "model_type": "gemma4_text",
            "vocab_size": 272,
            "hidden_size": 8,
            "intermediate_size": 8,
            "hidden_size_per_layer_input": 0,
            "rms_norm_eps": 1e-6,
            "num_hidden_layers": self.layers,
            "layer_types": [
                "sliding_attention" if self.slides(i) else "full_attention"
                for i in range(self.layers)
            ],
            "num_kv_shared_layers": self.shared_layers,
            "sliding_window": self.window,
            "num_attention_heads": self.sliding_heads,
            "num_key_value_heads": self.sliding_heads,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": self.full_heads,
            "head_dim": self.sliding_dim,
            "global_head_dim": self.full_dim,
        }


PUBLISHED = {
    "E2B": Shape(35, 5, 20, 512, 1, 1),
    "E4B": Shape(42, 6, 18, 512, 2, 2),
    "26B-A4B": Shape(30, 6, 0, 1024, 8, 2),
    "31B": Shape(60, 6, 0, 1024, 16, 4),
}
