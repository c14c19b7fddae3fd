"""MTP and EAGLE-3 in plain PyTorch, over tensors named as their checkpoints name them.

Slot i of a drafter takes the target's state at position i and token i + 1, is rotated to position
i, and predicts token i + 2. The server stores the same pair one slot later; this file does not.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class Drafter(ABC):
    """One decoder layer with a cache of its own. `target` is a transformers model."""

    target: Any
    weights: Weights = field(default_factory=dict)
    prefix: str  # Of the layer's tensors.
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    intermediate: int
    theta: float
    eps: float
    qk_norm: bool = False
    attention_bias: bool = False

    @abstractmethod
    def shapes(self) -> Shapes:
        """Of every floating-point tensor in its checkpoint."""

    @abstractmethod
    def first_state(self, states: Sequence[Tensor]) -> Tensor:
        """From transformers' hidden_states: each layer's input, then the final norm's output."""

    @abstractmethod
    def join(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The attention's input, and the residual."""

    @abstractmethod
    def head(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the next depth's state."""

    def vocabulary(self) -> Tensor:
        """The target's id of each token that the head scores."""
        return torch.arange(self.target.config.vocab_size)

    def logits(
        self, states: Sequence[Tensor], tokens: Tensor, depths: int, blank: int = 0
    ) -> list[Tensor]:
        """Drafts from every position at once, taking `tokens` for the earlier drafts.

        result[d][b, i] predicts tokens[b, i + d + 2], when the target has run up to position i.
        `tokens` is `depths` longer than `states`. The first `blank` slots are left as zeros.
        """
        state = self.first_state(states)
        length = state.shape[1]
        causal = torch.ones(length, length, dtype=torch.bool).tril()
        # A later depth sees the first's slots up to its start, and its own chain of drafts.
        seen = [causal] + [torch.eye(length, dtype=torch.bool)] * (depths - 1)
        keys, values, result = [], [], []
        for depth in range(depths):
            x, residual = self.join(tokens[:, depth + 1 : depth + 1 + length], state)
            query, key, value = self._project(x, torch.arange(length) + depth)
            kept = (torch.arange(length) >= (0 if depth else blank))[:, None]
            keys.append(key * kept)
            values.append(value * kept)
            mask = torch.cat(seen[: depth + 1], 1)
            attended = functional.scaled_dot_product_attention(
                query, torch.cat(keys, 2), torch.cat(values, 2), mask, enable_gqa=True
            )
            attended = attended.transpose(1, 2).flatten(2)
            x = residual + self.linear(self.prefix + "self_attn.o_proj", attended)
            logits, state = self.head(x + self._mlp(x))
            result.append(logits)
        return result

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(
            x, self.weights[name + ".weight"], self.weights.get(name + ".bias")
        )

    def norm(self, name: str, x: Tensor) -> Tensor:
        scale = (x.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return x * scale * self.weights[name + ".weight"]

    def layer_shapes(self, attention_inputs: int) -> Shapes:
        hidden = self.hidden
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        attention = {
            "q": (queries, attention_inputs),
            "k": (keys, attention_inputs),
            "v": (keys, attention_inputs),
            "o": (hidden, queries),
        }
        shapes: Shapes = {
            "input_layernorm.weight": (hidden,),
            "post_attention_layernorm.weight": (hidden,),
            "mlp.gate_proj.weight": (self.intermediate, hidden),
            "mlp.up_proj.weight": (self.intermediate, hidden),
            "mlp.down_proj.weight": (hidden, self.intermediate),
        }
        for part, shape in attention.items():
            shapes[f"self_attn.{part}_proj.weight"] = shape
            if self.attention_bias:
                shapes[f"self_attn.{part}_proj.bias"] = shape[:1]
            if self.qk_norm and part in "qk":
                shapes[f"self_attn.{part}_norm.weight"] = (self.head_dim,)
        return {self.prefix + name: shape for name, shape in shapes.items()}

    def _project(self, x: Tensor, positions: Tensor) -> list[Tensor]:
        """Queries, keys and values, as [batch, head, position, dimension]."""
        angles = positions[:, None] * self.theta ** -(
            torch.arange(0, self.head_dim, 2) / self.head_dim
        )
        cos, sin = angles.cos(), angles.sin()
        result = []
        for part in "qkv":
            name = f"{self.prefix}self_attn.{part}"
            heads = self.linear(name + "_proj", x).unflatten(2, (-1, self.head_dim)).transpose(1, 2)
            if part != "v":
                low, high = (self.norm(name + "_norm", heads) if self.qk_norm else heads).chunk(
                    2, 3
                )
                heads = torch.cat([low * cos - high * sin, high * cos + low * sin], 3)
            result.append(heads)
        return result

    def _mlp(self, x: Tensor) -> Tensor:
        x = self.norm(self.prefix + "post_attention_layernorm", x)
        gate, up = (self.linear(f"{self.prefix}mlp.{part}_proj", x) for part in ("gate", "up"))
        return self.linear(self.prefix + "mlp.down_proj", functional.silu(gate) * up)


class Mtp(Drafter):
    """DeepSeek's, with both states taken after their norms, as transformers takes them."""

    def shapes(self) -> Shapes:
        hidden = self.hidden
        shapes = self.layer_shapes(hidden) | {self.prefix + "eh_proj.weight": (hidden, 2 * hidden)}
        for name in ("enorm", "hnorm", "shared_head.norm"):
            shapes[f"{self.prefix}{name}.weight"] = (hidden,)
        return shapes

    def first_state(self, states: Sequence[Tensor]) -> Tensor:
        return states[-1]

    def join(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        embedded = self.norm(self.prefix + "enorm", self.target.model.embed_tokens(tokens))
        pair = torch.cat([embedded, self.norm(self.prefix + "hnorm", state)], 2)
        x = self.linear(self.prefix + "eh_proj", pair)
        return self.norm(self.prefix + "input_layernorm", x), x

    def head(self, output: Tensor) -> tuple[Tensor, Tensor]:
        state = self.norm(self.prefix + "shared_head.norm", output)
        return self.target.lm_head(state), state


@dataclass(frozen=True, kw_only=True)
class Eagle3(Drafter):
    taps: tuple[int, int, int]  # The target layers whose inputs it reads.
    tokens: tuple[int, ...] | None = None  # Its reduced vocabulary.
    own_embedding: bool = False
    norm_before_residual: bool = False
    norm_before_fc: bool = False
    fc_norm: bool = False
    norm_output: bool = False

    def vocabulary(self) -> Tensor:
        return super().vocabulary() if self.tokens is None else torch.tensor(self.tokens)

    def shapes(self) -> Shapes:
        hidden, tap = self.hidden, self.target.config.hidden_size
        shapes = self.layer_shapes(2 * hidden) | {
            self.prefix + "hidden_norm.weight": (hidden,),
            "fc.weight": (hidden, 3 * tap),
            "norm.weight": (hidden,),
            "lm_head.weight": (len(self.vocabulary()), hidden),
        }
        if self.own_embedding:
            shapes["embed_tokens.weight"] = (self.target.config.vocab_size, hidden)
        if self.norm_before_fc:
            shapes["input_norm.weight"] = (3 * tap,)
        if self.fc_norm:
            shapes |= {f"fc_norm.{index}.weight": (tap,) for index in range(3)}
        return shapes

    def first_state(self, states: Sequence[Tensor]) -> Tensor:
        x = torch.cat([states[tap] for tap in self.taps], 2)
        if self.norm_before_fc:
            x = self.norm("input_norm", x)
        if self.fc_norm:
            x = torch.cat(
                [self.norm(f"fc_norm.{i}", tap) for i, tap in enumerate(x.chunk(3, 2))], 2
            )
        return self.linear("fc", x)

    def join(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        table = self.weights.get("embed_tokens.weight", self.target.model.embed_tokens.weight)
        embedded = self.norm(self.prefix + "input_layernorm", table[tokens])
        normed = self.norm(self.prefix + "hidden_norm", state)
        return torch.cat([embedded, normed], 2), normed if self.norm_before_residual else state

    def head(self, output: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.norm("norm", output)
        return self.linear("lm_head", normed), normed if self.norm_output else output
