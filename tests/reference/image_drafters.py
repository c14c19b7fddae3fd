"""An MTP layer and an EAGLE-3 head on latent attention for the tiny Kimi, from transformers' parts.

Slot i takes the target's state at i and the embedding at i + 1, which in an image is its row.
"""

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from reference.mtp_layer import MtpLayer
from reference.sparse_models import randomise

TAPS = [0, 1, 2]


def causal(text: Any, x: Tensor) -> dict[str, Any]:
    positions = torch.arange(x.shape[1])[None]
    return {
        "attention_mask": (positions <= positions.T)[None, None],
        "position_embeddings": text.rotary_emb(x, position_ids=positions),
    }


class Mtp:
    def __init__(self, model: Any) -> None:
        self.text, self.head = model.model.language_model, model.lm_head
        self.source = MtpLayer(SimpleNamespace(model=self.text, config=self.text.config))
        self.layer = self.source.layer

    def logits(self, embedded: Tensor, states: Sequence[Tensor]) -> Any:
        layer = self.layer
        pair = [layer.enorm(embedded[:, 1:]), layer.hnorm(states[-1][:, :-1])]
        x = layer.eh_proj(torch.cat(pair, 2))
        return self.head(layer.shared_head.norm(layer(x, **causal(self.text, x))))

    def tensors(self) -> dict[str, Tensor]:
        return {"language_model." + name: value for name, value in self.source.tensors().items()}


class LatentEagle3:
    """As TorchSpec and ModelOpt publish them for Kimi: a dense MLP, whatever the config says."""

    def __init__(self, model: Any) -> None:
        self.text = model.model.language_model
        hidden = self.text.config.hidden_size
        block = copy.deepcopy(self.text.layers[0])
        block.hidden_norm = copy.deepcopy(block.input_layernorm)
        for name in ("q_a_proj", "kv_a_proj_with_mqa"):
            outputs = getattr(block.self_attn, name).out_features
            setattr(block.self_attn, name, nn.Linear(2 * hidden, outputs, bias=False))
        self.layer = nn.ModuleDict(
            {
                "layers": nn.ModuleList([block]),
                "fc": nn.Linear(len(TAPS) * hidden, hidden, bias=False),
                "norm": copy.deepcopy(self.text.norm),
                "lm_head": copy.deepcopy(model.lm_head),
            }
        ).requires_grad_(False)
        randomise(self.layer)

    def logits(self, embedded: Tensor, states: Sequence[Tensor]) -> Any:
        (block,) = self.layer.layers
        x = self.layer.fc(torch.cat([states[tap][:, :-1] for tap in TAPS], 2))
        pair = torch.cat([block.input_layernorm(embedded[:, 1:]), block.hidden_norm(x)], 2)
        x = x + block.self_attn(pair, **causal(self.text, x))[0]
        x = x + block.mlp(block.post_attention_layernorm(x))
        return self.layer.lm_head(self.layer.norm(x))

    def config(self) -> dict[str, Any]:
        return self.text.config.to_diff_dict() | {  # type: ignore[no-any-return]
            "architectures": ["Eagle3DeepseekV2ForCausalLM"],
            "model_type": "kimi_k2",
            "num_hidden_layers": 1,
            "first_k_dense_replace": 0,
            "eagle_aux_hidden_state_layer_ids": TAPS,
        }
