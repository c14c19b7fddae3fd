"""Starts servers on the GPU, checks their answers, and takes the figures that the targets need."""

import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import torch

from bench import serving, shapes
from bench.serving import Decoding
from harness import Cluster
from harness.answers import Answer, ask, ask_at_once, measure, pages, random_prompt
from harness.cluster import Json
from reference import continuations, make_fixtures

SHORT_PROMPT, OUTPUT = 128, 256
BRIEF_PROMPTS = (16, 128, 512)
SWEEP = (1, 2, 4, 8, 16, 32, 64, 128, 192, shapes.FULL.seqs)
SWEEP_OUTPUT = 128


@dataclass
class Basics:
    answers: list[Answer]
    start_seconds: float
    alone: Decoding


@dataclass
class Served(Basics):
    prefill_seconds: float
    brief_seconds: list[float]
    long: Decoding
    sweep: list[Decoding]  # Empty if the pool cannot hold it.
    throughput: float
    other_bytes: float  # Of a worker's device memory, beside weights and pages.


@dataclass
class Logged:
    """What only a server's debug lines can tell."""

    idle_share: float
    link: str
    local_seconds: float
    hand_off_seconds: float
    gap_seconds: float


def _check_texts() -> list[str]:
    """The tokenizer has one token for each byte; the longest takes two chunks."""
    rng = random.Random(0)
    text = " ".join(make_fixtures.sentence(rng) for _ in range(400))
    return [text[i : i + size] for i, size in enumerate((5, 16, 100, 257, 700, 1500, 3000, 5000))]


@contextmanager
def _started(folder: Path, split: bool) -> Iterator[tuple[Cluster, Basics]]:
    """Split, the checked requests run as one batch; combined, they run one by one."""
    bodies: list[Json] = [
        {"prompt": text, "max_tokens": 48, "temperature": i % 2, "seed": i, "top_p": 0.9}
        for i, text in enumerate(_check_texts())
    ]
    # Every prompt is handed off, unless only its last token is uncached.
    flags = ("--device", "cuda", "--prefill", int(split), "--local-prefill-tokens", 2)
    start = time.perf_counter()
    with Cluster(*flags, model=folder, patience=300, quiet=True) as cluster:
        ask(cluster, random_prompt(SHORT_PROMPT), max_tokens=1)
        start_seconds = time.perf_counter() - start
        cluster.wait_clean()
        with measure(cluster) as traffic:
            answers = ask_at_once(cluster, bodies) if split else [ask(cluster, **b) for b in bodies]
        if split:
            traffic.assert_handed_off(sum(pages(len(text)) for text in _check_texts()))
        with measure(cluster) as traffic:
            alone = serving.decode_alone(cluster, SHORT_PROMPT, OUTPUT)
            yield cluster, Basics(answers, start_seconds, alone)
        assert traffic.decode["local_fallbacks"] == 0


def serve_alone(folder: Path, split: bool) -> Basics:
    with _started(folder, split) as (_, basics):
        return basics


def _around(keys: int, seed: int) -> list[int]:
    """A prompt whose SWEEP_OUTPUT tokens have so many keys on average."""
    return random_prompt(keys - SWEEP_OUTPUT // 2 + 1, seed)


def _sweep(cluster: Cluster) -> list[Decoding]:
    prompts = [_around(shapes.FULL.keys, seed) for seed in range(shapes.FULL.seqs)]
    need = len(prompts) * (pages(len(prompts[0]) + SWEEP_OUTPUT) + 1)
    if cluster.worker("decode")["pages_total"] < need:
        return []
    serving.cache(cluster, prompts)
    runs = [serving.decode(cluster, prompts[:batch], SWEEP_OUTPUT) for batch in SWEEP]
    again = [serving.decode(cluster, prompts, SWEEP_OUTPUT) for _ in range(2)]
    if any(run.first_output != runs[0].first_output for run in runs + again):
        sys.exit("WRONG: a request's tokens depend on the size of its batch")
    return [*runs[:-1], serving.median_of([runs[-1], *again])]


def serve(folder: Path, split: bool) -> Served:
    free = torch.cuda.mem_get_info()[0]
    weights = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    with _started(folder, split) as (cluster, basics):
        prefill = serving.first_token_seconds(cluster, shapes.PREFILL.rows)
        brief = [serving.first_token_seconds(cluster, size) for size in BRIEF_PROMPTS]
        prompt = _around(shapes.LONG.keys, 0)
        long = serving.median_of(
            [serving.decode(cluster, [prompt], SWEEP_OUTPUT) for _ in range(3)]
        )
        sweep = _sweep(cluster)
        throughput = serving.throughput(cluster, shapes.FULL.seqs, SHORT_PROMPT, OUTPUT)
        workers = cluster.workers()
        pools = sum(worker["pages_total"] * worker["page_bytes"] for worker in workers)
        other = (free - torch.cuda.mem_get_info()[0] - pools) / len(workers) - weights
    return Served(
        **vars(basics),
        prefill_seconds=prefill,
        brief_seconds=brief,
        long=long,
        sweep=sweep,
        throughput=throughput,
        other_bytes=other,
    )


def serve_with_debug_lines(folder: Path) -> Logged:
    tokens, batch = shapes.PREFILL.rows, shapes.FULL.seqs
    pool = batch * (pages(SHORT_PROMPT + OUTPUT) + 1)
    flags = ("--device", "cuda", "--local-prefill-tokens", tokens, "--kv-pages", pool)
    with (
        patch.dict(os.environ, BATON_LOG_LEVEL="debug"),
        Cluster(*flags, model=folder, patience=300, quiet=True) as cluster,
    ):
        with measure(cluster) as traffic:
            added, local = serving.hand_off_seconds(cluster, tokens)
            gap = serving.gap_seconds(cluster, tokens)
            idle = serving.idle_share(cluster, batch, SHORT_PROMPT, OUTPUT)
        (link,) = cluster.status()["links"]
    assert traffic.decode["local_fallbacks"] == 0 < traffic.decode["kv_bytes_received"]
    return Logged(idle, link["kind"], local, added, gap)


def check(folder: Path, combined: Basics, split: Basics) -> str:
    """Exits unless the two agree, and are as near float32 as BF16 allows. Returns how near."""
    if split.answers != combined.answers:
        sys.exit("WRONG: split and batched answers differ from combined and single ones")
    if isinstance(split, Served) and isinstance(combined, Served):
        pairs = zip([split.long, *split.sweep], [combined.long, *combined.sweep], strict=False)
        if any(one.first_output != other.first_output for one, other in pairs):
            sys.exit("WRONG: the timed requests' tokens differ between split and combined")
    triples = [
        (list(text.encode()), answer.token_ids, answer.logprobs)
        for text, answer in zip(_check_texts(), split.answers, strict=True)
    ]
    error, theirs = continuations.rms_errors(folder, triples, "cuda")
    errors = f"{error:.4f} (transformers in BF16: {theirs:.4f})"
    if not error <= continuations.ERROR_RATIO * theirs:
        sys.exit(f"WRONG: the RMS error of logprobs against float32 is {errors}")
    return errors
