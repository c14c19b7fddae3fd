"""Checks Baton's answers on a Qwen3-8B shape, then prints its speed beside the ceilings."""

import argparse
import gc
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import torch

from bench import ceilings, checkpoint, host_cache, long_context, quantized, serving, towers
from harness import BIN, Cluster
from harness.answers import Answer, ask, ask_at_once, measure, pages, random_prompt
from harness.cluster import Json
from reference import continuations, make_fixtures

SHORT_PROMPT, OUTPUT, LONG_PROMPT = 128, 256, 4096
BATCHES = (64, 256)
BRIEF_PROMPTS = (16, 64, 128, 256, 512)


@dataclass
class Served:
    answers: list[Answer]
    start_seconds: float
    decode_rate: float
    prefill_seconds: float
    throughputs: list[float]
    brief_seconds: list[float]


def note(text: str) -> None:
    print(f"[{time.strftime('%H:%M:%S')}] {text}", file=sys.stderr, flush=True)


def release_gpu_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def prepare(folder: Path, create: Callable[[Path], None] = checkpoint.create) -> None:
    if not (folder / "config.json").exists():
        note(f"writing the checkpoint to {folder}")
        create(folder)
    release_gpu_memory()


def check_texts() -> list[str]:
    """The tokenizer has one token for each byte; the longest takes two chunks."""
    rng = random.Random(0)
    text = " ".join(make_fixtures.sentence(rng) for _ in range(400))
    return [text[i : i + size] for i, size in enumerate((5, 16, 100, 257, 700, 1500, 3000, 5000))]


def serve(folder: Path, split: bool) -> Served:
    """Split, the checked requests run as one batch; combined, they run one by one."""
    bodies: list[Json] = [
        {"prompt": text, "max_tokens": 48, "temperature": i % 2, "seed": i, "top_p": 0.9}
        for i, text in enumerate(check_texts())
    ]
    flags = ("--device", "cuda", "--prefill", int(split), "--local-prefill-tokens", 0)
    start = time.perf_counter()
    with Cluster(*flags, model=folder, patience=300, quiet=True) as cluster:
        start_seconds = time.perf_counter() - start
        with measure(cluster) as traffic:
            answers = ask_at_once(cluster, bodies) if split else [ask(cluster, **b) for b in bodies]
        if split:
            traffic.assert_handed_off(sum(pages(len(text)) for text in check_texts()))
        with measure(cluster) as traffic:
            served = Served(
                answers,
                start_seconds,
                serving.decode_rate(cluster, SHORT_PROMPT, OUTPUT),
                serving.first_token_seconds(cluster, LONG_PROMPT),
                [serving.throughput(cluster, size, SHORT_PROMPT, OUTPUT) for size in BATCHES],
                [serving.first_token_seconds(cluster, size) for size in BRIEF_PROMPTS],
            )
        assert traffic.decode["local_fallbacks"] == 0
    return served


def hand_off(folder: Path) -> str:
    flags = ("--device", "cuda", "--local-prefill-tokens", LONG_PROMPT, "--kv-pages", 2000)
    with (
        patch.dict(os.environ, BATON_LOG_LEVEL="debug"),
        Cluster(*flags, model=folder, patience=300, quiet=True) as cluster,
    ):
        with measure(cluster) as traffic:
            added, local = serving.hand_off_seconds(cluster, LONG_PROMPT)
            gap = serving.gap_seconds(cluster, LONG_PROMPT)
        (link,) = cluster.status()["links"]
    assert traffic.decode["local_fallbacks"] == 0 < traffic.decode["kv_bytes_received"]
    return (
        f"{LONG_PROMPT:,} tokens over {link['kind']}, after a prefill of {1000 * local:.0f} ms:\n"
        f"end of prefill to the first decode step: {1000 * gap:.1f} ms ({gap / local:.1%})\n"
        f"added to the first token in all: {1000 * added:.1f} ms ({added / local:.1%})"
    )


def run(folder: Path, compiled: bool) -> None:
    prepare(folder)
    note("measuring Baton, split")
    split = serve(folder, split=True)
    note(f"measuring Baton, combined (split: {split.decode_rate:.0f} tok/s)")
    combined = serve(folder, split=False)

    hand_off_cost = hand_off(folder)

    note("checking the answers")
    if split.answers != combined.answers:
        sys.exit("WRONG: split and batched answers differ from combined and single ones")
    triples = [
        (list(text.encode()), answer.token_ids, answer.logprobs)
        for text, answer in zip(check_texts(), split.answers, strict=True)
    ]
    error, their_error = continuations.rms_errors(folder, triples, "cuda")
    errors = (
        f"RMS logprob error against float32: {error:.4f} (transformers in BF16: {their_error:.4f})"
    )
    if not error <= continuations.ERROR_RATIO * their_error:
        sys.exit(f"WRONG: {errors}")
    release_gpu_memory()

    note("measuring the card and transformers")
    bandwidth = ceilings.bandwidth()
    peer = ceilings.Transformers(folder)
    floor = bandwidth / peer.bytes_per_step()
    peer_prefill = peer.prefill_seconds(random_prompt(LONG_PROMPT))
    peer_rate = peer.decode_rate(random_prompt(SHORT_PROMPT), OUTPUT, compiled)

    both = (split, combined)
    rows = [
        ["", "Baton, split", "Baton, combined", "transformers"],
        ["---"] * 4,
        [
            f"Decode, batch 1, {SHORT_PROMPT} in, {OUTPUT} out",
            *(
                f"{s.decode_rate:.0f} tok/s ({s.decode_rate / floor:.0%} of the floor)"
                for s in both
            ),
            f"{peer_rate:.0f} tok/s ({'compiled' if compiled else 'not compiled'})",
        ],
        [
            f"First token of {', '.join(map(str, BRIEF_PROMPTS))} tokens",
            *(", ".join(f"{1000 * t:.1f}" for t in s.brief_seconds) + " ms" for s in both),
            "",
        ],
        [
            f"First token of a {LONG_PROMPT:,}-token prompt",
            *(f"{1000 * s.prefill_seconds:.0f} ms" for s in both),
            f"{1000 * peer_prefill:.0f} ms",
        ],
        *(
            [
                f"{size} requests at once, {SHORT_PROMPT} in, {OUTPUT} out",
                *(f"{s.throughputs[i]:,.0f} tok/s" for s in both),
                "",
            ]
            for i, size in enumerate(BATCHES)
        ),
        ["Start to healthy", *(f"{s.start_seconds:.1f} s" for s in both), ""],
    ]
    print(f"{torch.cuda.get_device_name()}; Qwen3-8B shape, random BF16 weights")
    print(f"Bandwidth {bandwidth / 1e12:.2f} TB/s; {peer.bytes_per_step() / 1e9:.1f} GB of weights")
    print(f"The bandwidth floor is {floor:.0f} tok/s")
    print(f"Split and batched answers equal combined and single ones, bit for bit\n{errors}\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    print(f"\n{hand_off_cost}\n", flush=True)


def run_speculation(folder: Path) -> None:
    prepare(folder, checkpoint.create_with_drafters)
    program = BIN.parent / "testbin" / "speculation_bench"
    drafters = (folder / checkpoint.EAGLE3, "mtp")
    subprocess.run([program, folder, "1,8,32,64,128,256", *drafters], check=True)


def run_fp8(folder: Path) -> None:
    prepare(folder)
    print("| Qwen3-8B shape | Decode, batch 1 | First of 4,096 | 64 at once |\n|---|---|---|---|")
    for weights in ("none", "fp8"):
        flags = ("--device", "cuda", "--prefill", 0, "--quantize", weights)
        with Cluster(*flags, model=folder, patience=300, quiet=True) as cluster:
            print(
                f"| --quantize {weights} "
                f"| {serving.decode_rate(cluster, SHORT_PROMPT, OUTPUT):.0f} tok/s "
                f"| {1000 * serving.first_token_seconds(cluster, LONG_PROMPT):.0f} ms "
                f"| {serving.throughput(cluster, 64, SHORT_PROMPT, OUTPUT):,.0f} tok/s |",
                flush=True,
            )


def run_host_cache(folder: Path) -> None:
    prepare(folder)
    host_cache.run(folder, "cuda", LONG_PROMPT, mib=8192)


def run_sparse() -> None:
    for kernel in ("expert", "indexer", "latent", "attention"):
        subprocess.run([BIN / f"baton-{kernel}-bench"], check=True)
    for name in long_context.RUNS:
        long_context.run(name)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, epilog="Without a GPU: bench/run --cpu --help"
    )
    parser.add_argument(
        "--checkpoint", type=Path, metavar="DIR", help="keep the checkpoints here between runs"
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="save minutes by not compiling transformers"
    )
    parser.add_argument(
        "--speculation", action="store_true", help="measure the drafters instead of serving"
    )
    parser.add_argument(
        "--sparse", action="store_true", help="measure the sparse models' kernels and long contexts"
    )
    parser.add_argument(
        "--images", action="store_true", help="measure the vision towers beside transformers"
    )
    parser.add_argument("--fp8", action="store_true", help="measure FP8 weights beside BF16")
    parser.add_argument(
        "--host-cache", action="store_true", help="measure a restored prompt beside a computed one"
    )
    parser.add_argument(
        "--deepseek",
        type=int,
        metavar="RANKS",
        help="serve a few layers of DeepSeek-V3.2 in FP8, with so many ranks for each worker",
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("bench/run needs an NVIDIA GPU with about 60 GB of memory, and found none")
    if arguments.images:
        towers.run()
        return
    if arguments.sparse:
        run_sparse()
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.checkpoint or Path(scratch)
        if arguments.deepseek:
            bandwidth = ceilings.bandwidth()
            release_gpu_memory()
            gpus = torch.cuda.device_count()
            quantized.run(folder / "deepseek", arguments.deepseek, gpus, bandwidth)
            return
        if arguments.fp8:
            run_fp8(folder)
            return
        if arguments.host_cache:
            run_host_cache(folder)
            return
        if arguments.speculation:
            run_speculation(folder / "with-drafters")
            return
        subprocess.run([BIN.parent / "testbin" / "transfer_bench"], check=True)
        print(flush=True)
        run(folder, compiled=not arguments.no_compile)


if __name__ == "__main__":
    main()
