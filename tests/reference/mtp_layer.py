"""An MTP layer for a tiny DeepSeek or GLM model, made of transformers' own decoder layer."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reference.sparse_models import randomise
from speculation.train import minimise


class MtpLayer:
    """Slot i takes the target's last state at i and token i + 1, and predicts token i + 2.

    Its attention starts as a copy of the target's first, so that its drafts depend on its cache.
    """

    def __init__(self, target: Any) -> None:
        self.target = target
        config = copy.deepcopy(target.config)
        config.first_k_dense_replace = 0
        config.mlp_layer_types = ["sparse"]
        first, hidden = target.model.layers[0], config.hidden_size
        self.layer = type(first)(config, 0)
        for name in ("enorm", "hnorm"):
            self.layer.add_module(name, copy.deepcopy(target.model.norm))
        self.layer.eh_proj = torch.nn.Linear(2 * hidden, hidden, bias=False)
        self.layer.shared_head = torch.nn.ModuleDict({"norm": copy.deepcopy(target.model.norm)})
        self.layer.requires_grad_(False)

        randomise(self.layer)
        for name in ("self_attn", "input_layernorm"):
            getattr(self.layer, name).load_state_dict(getattr(first, name).state_dict())
        self.layer.eh_proj.weight.mul_(0.05)[:, :hidden].add_(
            (0.8 / self.layer.enorm.weight).diag()
        )
        self.layer.shared_head.norm.weight.lerp_(target.model.norm.weight, 0.9)

    def logits(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Its own and the target's, for the token after each of tokens[:, 1:]."""
        model, layer = self.target.model, self.layer
        states = model(tokens, use_cache=False).last_hidden_state
        pair = [layer.enorm(model.embed_tokens(tokens[:, 1:])), layer.hnorm(states[:, :-1])]
        x = layer.eh_proj(torch.cat(pair, 2))
        positions = torch.arange(x.shape[1])[None]
        output = layer(
            x,
            attention_mask=(positions <= positions.T).expand(len(x), 1, -1, -1),
            position_ids=positions,
            position_embeddings=model.rotary_emb(x, position_ids=positions),
        )
        state = layer.shared_head.norm(output[0] if isinstance(output, tuple) else output)
        return self.target.lm_head(state), self.target.lm_head(states[:, 1:])

    def train(self, steps: int = 100) -> None:
        """Teaches all but its attention to predict what the target does, on random text."""

        def loss() -> Tensor:
            own, wanted = (x.flatten(0, 1) for x in self.logits(torch.randint(256, (8, 96))))
            return functional.cross_entropy(own, wanted.softmax(1))

        fixed = ("self_attn", "input_layernorm")
        named = self.layer.named_parameters()
        minimise(loss, [weight for name, weight in named if not name.startswith(fixed)], steps)

    def tensors(self) -> dict[str, Tensor]:
        """Under their published names."""
        tensors = dict(self.layer.state_dict())
        gate, up = tensors.pop("mlp.experts.gate_up_proj").chunk(2, 1)
        down = tensors.pop("mlp.experts.down_proj")
        for part, experts in (("gate", gate), ("up", up), ("down", down)):
            for index, weight in enumerate(experts):
                tensors[f"mlp.experts.{index}.{part}_proj.weight"] = weight
        prefix = f"model.layers.{self.target.config.num_hidden_layers}."
        return {prefix + name: weight.clone() for name, weight in tensors.items()}
