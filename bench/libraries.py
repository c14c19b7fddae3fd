"""cuBLAS, cuDNN and FlashInfer on a model's shapes, timed in CUDA graphs as Baton's kernels are."""

import importlib.util
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bench import ceilings
from bench.shapes import Shape

PAGE = 16
Attention = Callable[[torch.Tensor], torch.Tensor]  # Of one layer's cache.


@dataclass
class Timed:
    attention: dict[str, float]  # Seconds for one layer, by library.
    step: float  # The products and the fastest attention: no norms, rotations, gates or sampling.

    @property
    def fastest(self) -> str:
        return min(self.attention, key=self.attention.__getitem__)


def _random(*size: int, scale: float = 1) -> torch.Tensor:
    return torch.empty(size, dtype=torch.bfloat16, device="cuda").normal_(std=scale)


def _graph_seconds(work: Callable[[], object]) -> float:
    """The median of three rounds, each of about 30 ms or one replay."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()

    def replay(count: int) -> float:
        return ceilings.seconds(lambda: [graph.replay() for _ in range(count)], 1, 0) / count

    count = 1 + int(0.03 / replay(1))
    return statistics.median(replay(count) for _ in range(3))


class Libraries:
    def __init__(self, config: Any) -> None:
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.dim = config.head_dim
        hidden, width = config.hidden_size, config.intermediate_size
        sizes = [
            ((self.heads + 2 * self.kv_heads) * self.dim, hidden),
            (hidden, self.heads * self.dim),
            (2 * width, hidden),
            (hidden, width),
        ]
        self.layers = [
            [_random(*size, scale=0.02) for size in sizes] for _ in range(config.num_hidden_layers)
        ]
        self.head = _random(config.vocab_size, hidden, scale=0.02)

    def time(self, shape: Shape) -> Timed:
        """`shape` is one row for each sequence, or whole prompts; its keys fill whole pages."""
        queries = _random(shape.seqs * shape.rows, self.heads, self.dim)
        pages = shape.seqs * shape.keys // PAGE
        caches = [_random(pages, 2, self.kv_heads, PAGE, self.dim) for _ in self.layers]
        ways = {"cuDNN": self._cudnn(shape, queries)}
        if importlib.util.find_spec("flashinfer"):
            ways["FlashInfer"] = self._flashinfer(shape, queries, caches[0])

        def each_layer(attend: Attention) -> float:
            return _graph_seconds(lambda: [attend(cache) for cache in caches]) / len(caches)

        timed = Timed({name: each_layer(attend) for name, attend in ways.items()}, 0)
        attend = ways[timed.fastest]
        inputs = [_random(len(queries), weights.shape[1]) for weights in self.layers[0]]

        def step() -> None:
            for layer, cache in zip(self.layers, caches, strict=True):
                attend(cache)
                for x, weights in zip(inputs, layer, strict=True):
                    torch.mm(x, weights.T)
            torch.mm(inputs[0][: shape.seqs], self.head.T)

        timed.step = _graph_seconds(step)
        return timed

    def _by_head(self, shape: Shape, queries: torch.Tensor) -> torch.Tensor:
        return queries.view(shape.seqs, shape.rows, self.heads, self.dim).transpose(1, 2)

    def _cudnn(self, shape: Shape, queries: torch.Tensor) -> Attention:
        """It reads a cache as if it were contiguous."""
        by_head = self._by_head(shape, queries).contiguous()

        def attend(cache: torch.Tensor) -> torch.Tensor:
            keys, values = cache.view(2, shape.seqs, self.kv_heads, shape.keys, self.dim)
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return scaled_dot_product_attention(
                    by_head, keys, values, is_causal=shape.rows > 1, enable_gqa=True
                )

        return attend

    def _flashinfer(self, shape: Shape, queries: torch.Tensor, cache: torch.Tensor) -> Attention:
        import flashinfer

        def ints(values: torch.Tensor) -> torch.Tensor:
            return values.to("cuda", torch.int32)

        starts = torch.arange(shape.seqs + 1)
        pages = torch.randperm(len(cache))
        table = (
            ints(starts * shape.keys // PAGE),
            ints(pages),
            ints(torch.full([shape.seqs], PAGE)),
            self.heads,
            self.kv_heads,
            self.dim,
            PAGE,
        )
        types = {"q_data_type": torch.bfloat16, "kv_data_type": torch.bfloat16}
        workspace = torch.zeros(256 << 20, dtype=torch.uint8, device="cuda")
        if shape.rows == 1:
            plan = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
                workspace, "HND", use_tensor_cores=True, backend="fa2"
            )
            plan.plan(*table, **types)
        else:
            plan = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "HND", backend="fa3")
            plan.plan(ints(starts * shape.rows), *table, causal=True, **types)

        # The first sequence shows that it was asked for the same work.
        keys, values = cache[pages[: shape.keys // PAGE]].permute(1, 2, 0, 3, 4).flatten(2, 3)
        expected = scaled_dot_product_attention(
            self._by_head(shape, queries)[:1],
            keys[None],
            values[None],
            is_causal=shape.rows > 1,
            enable_gqa=True,
        )
        given = self._by_head(shape, plan.run(queries, cache))[:1]
        torch.testing.assert_close(given, expected, atol=0.03, rtol=0.03)
        return lambda cache: plan.run(queries, cache)
