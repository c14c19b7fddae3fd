"""Checks Baton's answers, then prints its speed beside its targets, peers and ceilings."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from bench import (
    ceilings,
    checkpoint,
    host_cache,
    long_context,
    plot,
    quantized,
    report,
    serving,
    shapes,
    targets,
    towers,
)
from bench.progress import note
from bench.served import OUTPUT, SHORT_PROMPT
from bench.targets import release_gpu_memory
from harness import BIN, Cluster

LONG_PROMPT = shapes.PREFILL.rows


def prepare(folder: Path, create: Callable[[Path], None] = checkpoint.create) -> None:
    if not (folder / "config.json").exists():
        note(f"writing the checkpoint to {folder}")
        create(folder)
    release_gpu_memory()


def cpu_row() -> str:
    """It needs downloads, without which the GPU's figures still stand."""
    command = [sys.executable, "-m", "bench.cpu"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return result.stdout.splitlines()[-1]
    cause = (result.stderr.strip() or f"status {result.returncode}").splitlines()[-1]
    if cause.startswith("WRONG"):
        sys.exit(cause)
    note(f"bench/run --cpu failed: {cause}")
    return "| CPU | llama.cpp's speed | Not measured in this run | | |"


def run_targets(folder: Path, compiled: bool, plot_path: Path | None) -> None:
    small = folder / "small"
    prepare(folder)
    prepare(small, lambda path: checkpoint.create(path, checkpoint.SMALL_CONFIG))
    figures = targets.measure(folder, small, compiled)
    note("measuring the CPU beside llama.cpp")
    print(report.markdown(figures, cpu_row()), flush=True)
    if plot_path:
        named = zip(("Baton, combined", "Baton, split"), figures.large, strict=True)
        sweeps = {name: served.sweep for name, served in named if served.sweep}
        plot.draw(sweeps, figures.bandwidth, figures.card, plot_path)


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
        "--plot", type=Path, metavar="FILE", help="draw throughput against latency, as SVG"
    )
    parser.add_argument("--transfer", action="store_true", help="measure hand-offs over each link")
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
        sys.exit("bench/run needs an NVIDIA GPU with about 80 GB of memory, and found none")
    if arguments.transfer:
        subprocess.run([BIN.parent / "testbin" / "transfer_bench"], check=True)
        return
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
        run_targets(folder, not arguments.no_compile, arguments.plot)


if __name__ == "__main__":
    main()
