"""Trains a tiny Gemma-4 assistant, and counts the drafts of it that its target accepts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DEPTH = 3
SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass
class Trace:
    """What the target makes of some tokens."""

    tokens: Tensor
    states: Tensor
    logits: Tensor
    kv: dict[str, tuple[Tensor, Tensor]]


@torch.no_grad()  # type: ignore[untyped-decorator]
def trace(target: Any, ids: list[int]) -> Trace:
    tokens = torch.tensor([ids])
    output = target.get_decoder()(tokens, use_cache=False, return_shared_kv_states=True)
    logits = target(tokens, use_cache=False).logits
    return Trace(tokens, output.last_hidden_state, logits, dict(output.shared_kv_states))


def loss_along(assistant: Any, target: Any, text: Trace, count: int) -> Tensor:
    """Drafts from each of the last `count` positions at once, fed the true tokens."""
    end = text.tokens.shape[1] - DEPTH
    positions = torch.arange(end - count, end)
    behind = positions[:, None] - torch.arange(text.tokens.shape[1])
    window = assistant.config.text_config.sliding_window
    masks = {FULL: behind > 0, SLIDING: (behind > 0) & (behind <= window)}
    state, loss = text.states[:, positions - 1], torch.zeros(())
    for depth in range(DEPTH):
        embedded = target.get_input_embeddings()(text.tokens[:, positions + depth]).detach()
        hidden = assistant.model(
            inputs_embeds=assistant.pre_projection(torch.cat([embedded, state], -1)),
            attention_mask={kind: mask[None, None] for kind, mask in masks.items()},
            position_ids=positions[None],
            shared_kv_states=text.kv,
            use_cache=False,
        ).last_hidden_state
        wanted = text.logits[0, positions + depth]
        logits = assistant.lm_head(hidden[0])
        loss = loss + functional.cross_entropy(logits, (2 * wanted).softmax(1))
        if head := assistant.masked_embedding:
            clusters = head.token_ordering.argsort() // head.vocab_size_per_centroid
            scores = head.centroids(hidden[0])
            loss = loss + 0.1 * functional.cross_entropy(scores, clusters[wanted.argmax(1)])
        state = assistant.post_projection(hidden)
    return loss


def train(assistant: Any, target: Any, texts: list[Trace], count: int, steps: int = 36) -> None:
    """It learns these texts in part. Its attention stays random, so that every key matters."""
    named = assistant.named_parameters()
    weights = [weight for name, weight in named if "attention" not in name and "attn" not in name]
    optimizer = torch.optim.Adam(weights, 1e-2)
    for step in range(steps):
        loss_along(assistant, target, texts[step % len(texts)], count).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()  # type: ignore[untyped-decorator]
def accepted_by_depth(
    assistant: Any,
    target: Any,
    text: Trace,
    prompt_length: int,
    narrower: int = 0,
    earlier: int = 0,
) -> list[int]:
    """Speculates along `text`. The last two arguments make it wrong by that many positions."""
    ids = text.tokens[0].tolist()
    window = assistant.config.text_config.sliding_window - narrower
    accepted, cached = [0] * DEPTH, prompt_length
    while cached + 2 < len(ids):
        firsts = {FULL: 0, SLIDING: max(cached - window, 0)}
        kv = {
            kind: tuple(part[:, :, first:cached] for part in text.kv[kind])
            for kind, first in firsts.items()
        }
        position, state = cached - earlier, text.states[:, cached - 1 : cached]
        for depth in range(min(DEPTH, len(ids) - cached - 2)):
            embedded = target.get_input_embeddings()(text.tokens[:, cached : cached + 1])
            output = assistant(
                inputs_embeds=torch.cat([embedded, state], -1),
                position_ids=torch.tensor([[position]]),
                shared_kv_states=kv,
            )
            if output.logits.argmax().item() != ids[cached + 1]:
                break
            accepted[depth] += 1
            state, cached = output.last_hidden_state, cached + 1
        cached += 1
    return accepted
