"""A real checkpoint that recites reasoning and tool calls.

Its layers add nothing, so each token follows from the one before. Its chat template ends a prompt
with the last character of the conversation, and that cue picks what is recited.
"""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np

from harness.checkpoints import Tensor, copy_model, read_tensors, write_tensors

REASONING = "Two cities, so two calls."
PREAMBLE = "Let me look."
CALLS = [("weather", {"city": "Zürich"}), ("weather", {"city": "東京", "days": 2})]
ANSWER = "It is mild in both."
# Long enough for its call to be streamed.
NOTE_LINES = [f'Line {i} of a "long" note, with some more words.\n' for i in range(12)]
SPLIT_TEXT = "猫 é雨🙂x"

# Each string is one token. A marker is a special token once, and is spelt out elsewhere.
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
END = "<|im_end|>"
NOTE_START, NOTE_END = '<tool_call>\n{"name": "note", "arguments": {"text": "', '"}}\n</tool_call>'
SCRIPTS: list[list[str | int]] = [
    ["?", "<think>", "\nTwo cities,", " so two calls.\n", "</think>", "\n\n", "Let me"],
    ["~", "Let me", " look.\n", "<tool_call>", '\n{"name": "wea', 'ther", "arguments": {"ci'],
    ['ther", "arguments": {"ci', 'ty": "Zürich"}}\n', "</tool_call>", "\n<tool", "_call>\n"],
    ["_call>\n", '{"name": "weather", "arguments": ', '{"city": "東京", "days": 2}}\n</tool_c'],
    ['{"city": "東京", "days": 2}}\n</tool_c', "all>", END],
    ["C", "It is", " mild", " in both.", END],
    ["s", " mild"],
    ["!", NOTE_START, *(json.dumps(line)[1:-1] for line in NOTE_LINES), NOTE_END, END],
    [":", *SPLIT_TEXT.encode(), END],
]

TEMPLATE = """\
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Put each call's name and arguments between <tool_call> and </tool_call>.<|im_end|>
{% endif %}
{%- if reasoning_effort is defined %}Effort: {{ reasoning_effort }}
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>{{ call.function.name }}
{{- call.function.arguments | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% set cue = messages[-1].content[-1:] %}
{{- '~' if cue == '?' and enable_thinking is false else cue }}
{%- endif %}"""


def _add_tokens(folder: Path) -> dict[str | int, int]:
    """Gives each piece of the scripts an id. No merge leads to one, so prompts stay bytes."""
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    vocab, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    letters = {byte: letter for letter, byte in vocab.items()}
    added += [
        added[0] | {"id": len(vocab) + len(added) + i, "content": m} for i, m in enumerate(MARKERS)
    ]
    vocab |= {token["content"]: token["id"] for token in added}
    ids: dict[str | int, int] = {}
    for piece in (piece for script in SCRIPTS for piece in script):
        data = piece.encode() if isinstance(piece, str) else bytes([piece])
        ids[piece] = vocab.setdefault("".join(letters[byte] for byte in data), len(vocab))
    path.write_text(json.dumps(tokenizer))
    return ids


def _bfloat16(values: np.ndarray) -> Tensor:
    bits = values.astype("<f4").view("<u4") >> 16
    return Tensor("BF16", list(values.shape), bits.astype("<u2").tobytes())


def make_scripted_model(folder: Path) -> Path:
    copy_model(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    ids = _add_tokens(folder)
    successors = {ids[a]: ids[b] for script in SCRIPTS for a, b in pairwise(script)}
    tensors = read_tensors(folder)
    (width,) = tensors["model.norm.weight"].shape
    embedding, head = np.zeros((2, max(ids.values()) + 1, width))
    # Each scripted token has a dimension of its own. The rest share one, which ends the output.
    embedding[:, 0], head[ids[END], 0] = 1, 4
    for dimension, (token, successor) in enumerate(successors.items(), start=1):
        embedding[token] = np.eye(width)[dimension]
        head[successor, dimension] = 4
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensors[name] = _bfloat16(np.zeros(tensor.shape))
    tensors["model.embed_tokens.weight"] = _bfloat16(embedding)
    tensors["model.norm.weight"] = _bfloat16(np.ones(width))
    tensors["lm_head.weight"] = _bfloat16(head)
    write_tensors(folder, tensors)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vocab_size": len(head)}))
    return folder
