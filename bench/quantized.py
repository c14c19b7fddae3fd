"""Serves a few full-width DeepSeek-V3.2 layers with random FP8 weights, an FP8 cache, MTP and the
hand-off together, and times decode at batch 64 against its bandwidth floor.

It needs 40 GB for the checkpoint, and 100 GB on the GPUs.
"""

import json
import math
import random
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.serving import GREEDY
from harness import FIXTURES, Cluster
from harness.answers import Traffic, measure, pages
from models.full_size import CONFIGS

LAYERS, BATCH = 3, 64
CHECKED_BATCH = 4  # Where ranks take turns on a card, and nothing is timed.
PROMPT = 2304  # More than the indexer selects.
SHORT, LONG = 32, 288  # Tokens in the two runs whose difference is timed.
CONFIG: dict[str, Any] = CONFIGS["deepseek_v32"] | {
    "num_hidden_layers": LAYERS,
    "first_k_dense_replace": 1,
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
}
HIDDEN, EXPERTS = CONFIG["hidden_size"], CONFIG["n_routed_experts"]

# By name: the type, the shape, and a view of the bytes.
Tensors = dict[str, tuple[str, list[int], Any]]


class Noise:
    """Tensors that are cut, each at another place, from one run of random values."""

    SIZE = 1 << 27

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        # Magnitudes up to 1.875 in FP8, and from 0.5 to 2 in bfloat16.
        bits = self.rng.integers(0, 1 << 16, self.SIZE // 2, np.uint16)
        self.codes = np.tile(bits.view(np.uint8) & 0xBF, 2)
        self.values = bits & 0x80FF | 0x3F00

    def fp8(self, name: str, rows: int, cols: int, gain: float = 1) -> Tensors:
        first = self.rng.integers(self.SIZE)
        scales = np.full((-(-rows // 128), cols // 128), 2 * gain / math.sqrt(cols), np.float32)
        return {
            f"{name}.weight": ("F8_E4M3", [rows, cols], self.codes[first : first + rows * cols]),
            f"{name}.weight_scale_inv": ("F32", list(scales.shape), scales),
        }

    def bf16(self, name: str, rows: int, cols: int, halvings: int = 6) -> Tensors:
        # No two rows are equal, since the period is odd.
        period = self.values[self.rng.integers(1 << 20) :][: min(rows * cols, (1 << 25) + 1)]
        values = np.resize(period - (halvings << 7), rows * cols)
        return {f"{name}.weight": ("BF16", [rows, cols], values)}


def constant(name: str, size: int, value: float = 1) -> Tensors:
    return {name: ("F32", [size], np.full(size, value, np.float32))}


def mlp(noise: Noise, prefix: str, width: int) -> Tensors:
    """Blocks add little to the stream, so a token's experts follow its own embedding."""
    return (
        noise.fp8(prefix + "gate_proj", width, HIDDEN)
        | noise.fp8(prefix + "up_proj", width, HIDDEN)
        | noise.fp8(prefix + "down_proj", HIDDEN, width, gain=0.1)
    )


def attention(noise: Noise, prefix: str) -> Tensors:
    heads, queries, rank = (
        CONFIG[key] for key in ("num_attention_heads", "q_lora_rank", "kv_lora_rank")
    )
    nope, rope, value = (CONFIG[f"{key}_head_dim"] for key in ("qk_nope", "qk_rope", "v"))
    index_heads, index_dim = CONFIG["index_n_heads"], CONFIG["index_head_dim"]
    return (
        noise.fp8(prefix + "q_a_proj", queries, HIDDEN)
        | noise.fp8(prefix + "q_b_proj", heads * (nope + rope), queries)
        | noise.fp8(prefix + "kv_a_proj_with_mqa", rank + rope, HIDDEN)
        | noise.fp8(prefix + "kv_b_proj", heads * (nope + value), rank)
        | noise.fp8(prefix + "o_proj", HIDDEN, heads * value, gain=0.1)
        | noise.fp8(prefix + "indexer.wq_b", index_heads * index_dim, queries)
        | noise.fp8(prefix + "indexer.wk", index_dim, HIDDEN)
        | noise.bf16(prefix + "indexer.weights_proj", index_heads, HIDDEN)
        | constant(prefix + "q_a_layernorm.weight", queries)
        | constant(prefix + "kv_a_layernorm.weight", rank)
        | constant(prefix + "indexer.k_norm.weight", index_dim)
        | constant(prefix + "indexer.k_norm.bias", index_dim, 0)
    )


def layer(noise: Noise, index: int) -> Tensors:
    prefix = f"model.layers.{index}."
    tensors = attention(noise, prefix + "self_attn.")
    norms = ["input_layernorm", "post_attention_layernorm"]
    if index == LAYERS:
        norms += ["enorm", "hnorm", "shared_head.norm"]
        tensors |= noise.bf16(prefix + "eh_proj", HIDDEN, 2 * HIDDEN)
    for name in norms:
        tensors |= constant(f"{prefix}{name}.weight", HIDDEN)
    if index < CONFIG["first_k_dense_replace"]:
        return tensors | mlp(noise, prefix + "mlp.", CONFIG["intermediate_size"])
    tensors |= noise.bf16(prefix + "mlp.gate", EXPERTS, HIDDEN)
    tensors |= constant(prefix + "mlp.gate.e_score_correction_bias", EXPERTS, 0)
    for name in ["shared_experts", *(f"experts.{i}" for i in range(EXPERTS))]:
        tensors |= mlp(noise, f"{prefix}mlp.{name}.", CONFIG["moe_intermediate_size"])
    return tensors


def make_tensors() -> Tensors:
    noise = Noise()
    tensors = constant("model.norm.weight", HIDDEN)
    tensors |= noise.bf16("model.embed_tokens", CONFIG["vocab_size"], HIDDEN, halvings=0)
    tensors |= noise.bf16("lm_head", CONFIG["vocab_size"], HIDDEN)
    for index in range(LAYERS + 1):
        tensors |= layer(noise, index)
    return tensors


def write_shard(path: Path, tensors: Tensors) -> None:
    header, offset = {}, 0
    for name, (dtype, shape, values) in tensors.items():
        span = [offset, offset + values.nbytes]
        header[name], offset = {"dtype": dtype, "shape": shape, "data_offsets": span}, span[1]
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(values.data for _, _, values in tensors.values())


def write_checkpoint(folder: Path, tensors: Tensors, shards: int = 15) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = [f"model-{i}.safetensors" for i in range(shards)]
    parts = [dict(list(tensors.items())[i::shards]) for i in range(shards)]
    with ThreadPoolExecutor(shards) as pool:
        list(pool.map(write_shard, [folder / file for file in files], parts))
    places = {name: file for part, file in zip(parts, files, strict=True) for name in part}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "qwen3" / name, folder)
    (folder / "config.json").write_text(json.dumps(CONFIG))


def bytes_per_step(tensors: Tensors) -> float:
    """What a step with one draft must read, with as many experts as uniform routes would choose."""
    total = 0.0
    for name, (_, _, values) in tensors.items():
        rows = BATCH if name.startswith(f"model.layers.{LAYERS}.") else 2 * BATCH
        chosen = 1 - (1 - CONFIG["num_experts_per_tok"] / EXPERTS) ** rows
        reads = {"embed_tokens": 0, "lm_head": 2, ".experts.": chosen}
        total += values.nbytes * next((n for part, n in reads.items() if part in name), 1)
    latent_bytes, index_bytes = 656, 132
    cache = CONFIG["index_topk"] * latent_bytes + PROMPT * index_bytes
    return float(total + (LAYERS + 1) * BATCH * cache)


def generate(
    cluster: Cluster, prompts: list[list[int]], tokens: int
) -> tuple[list[list[int]], float, Traffic]:
    def complete(prompt: list[int]) -> Any:
        return cluster.complete(prompt, max_tokens=tokens, **GREEDY)["choices"][0]["token_ids"]

    with measure(cluster) as traffic, ThreadPoolExecutor(len(prompts)) as pool:
        start = time.perf_counter()
        answers = list(pool.map(complete, prompts))
        seconds = time.perf_counter() - start
    return answers, seconds, traffic


def serve(folder: Path, ranks: int, gpus: int) -> float | None:
    """Checks the answers. Returns the seconds in a decode step, if each rank has a GPU."""
    timed = gpus >= ranks
    batch = BATCH if timed else CHECKED_BATCH
    rng = random.Random(0)
    prompts = [rng.choices(range(CONFIG["vocab_size"]), k=PROMPT) for _ in range(batch)]
    flags: list[object] = ["--device", "cuda", "--kv-dtype", "fp8", "--max-running", batch]
    flags += ["--draft", "mtp", "--draft-tokens", 1, "--draft-budget", "fixed"]
    flags += ["--kv-pages", 2 * batch * pages(PROMPT + LONG), "--max-context", PROMPT + LONG + 16]
    for role, first in (("prefill", 0), ("decode", ranks)):
        cards = ",".join(str((first + rank) % gpus) for rank in range(ranks))
        flags += [f"--{role}-tp", ranks, f"--{role}-gpus", cards]
    with Cluster(*flags, model=folder, patience=300, quiet=True) as cluster:
        answers, _, traffic = generate(cluster, prompts, SHORT)
        if not traffic.decode["prompt_tokens_computed"] == 0 < traffic.decode["drafts_proposed"]:
            sys.exit(f"WRONG: a prompt was not handed off, or nothing was drafted: {traffic}")
        # From here on, decode has the prompts in its cache.
        if generate(cluster, prompts[:1], SHORT)[0] != answers[:1]:
            sys.exit("WRONG: an answer changed with its batch, or with where its prompt ran")
        return step_seconds(cluster, prompts, answers) if timed else None


def step_seconds(cluster: Cluster, prompts: list[list[int]], starts: list[list[int]]) -> float:
    _, short_seconds, short = generate(cluster, prompts, SHORT)
    answers, long_seconds, long = generate(cluster, prompts, LONG)
    if [answer[:SHORT] for answer in answers] != starts:
        sys.exit("WRONG: an answer changed when its prompt was cached")
    if len({answer[-1] for answer in answers}) < BATCH * 0.9:
        sys.exit("WRONG: the requests have run together, and so would share their experts")
    steps = (long.decode["drafts_proposed"] - short.decode["drafts_proposed"]) / BATCH
    return (long_seconds - short_seconds) / steps


def run(folder: Path, ranks: int, gpus: int, bandwidth: float) -> None:
    """`bandwidth` is one card's, in bytes a second. The checkpoint stays in `folder`."""
    tensors = make_tensors()
    if not (folder / "config.json").exists():
        write_checkpoint(folder, tensors)
    seconds = serve(folder, ranks, gpus)
    print(f"{LAYERS} layers of DeepSeek-V3.2 and MTP in FP8, on {ranks} rank(s) for each worker")
    print("Handed-off, cached, batched and single answers are equal")
    if seconds is None:
        print("The ranks took turns on a card, so nothing was timed")
        return
    size = bytes_per_step(tensors)
    floor = size / bandwidth / ranks
    print(f"A step of {BATCH} requests of {PROMPT} tokens reads {size / 1e9:.1f} GB")
    print(f"At {bandwidth / 1e12:.2f} TB/s a card, that is a floor of {floor * 1e3:.2f} ms")
    print(f"It takes {seconds * 1e3:.2f} ms, which is {floor / seconds:.0%} of the floor's speed")
