"""Checks Baton's answers on the CPU, then prints its speed beside llama.cpp's."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from bench import gguf_file, llama_cpp, serving
from bench.progress import note
from harness import BIN, Cluster
from harness.answers import ask, ask_at_once, measure
from harness.cluster import Json
from reference import continuations

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = ("float32", "bfloat16")
PROMPTS, OUTPUT, ROUNDS = (128, 1024), 32, 5
WORK = [name.format(size) for size in PROMPTS for name in ("Prefill of {:,}", "Decode after {:,}")]
CHECKED_PROMPTS, CHECKED_OUTPUT = (5, 17, 70, 200), 24
FLOAT32_ERROR = 1e-4
WORDS = ("the", "a", "runner", "team", "passes", "holds", "baton", "and", "on", "track", "fast")

_random = random.Random(0)


def new_prompts(folder: Path, sizes: tuple[int, ...]) -> list[list[int]]:
    """Prompts that no cache holds. They are words, since llama.cpp fails on broken UTF-8."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = (" ".join(_random.choices(WORDS, k=size)) for size in sizes)
    return [tokenizer.encode(text).ids[:size] for text, size in zip(texts, sizes, strict=True)]


@dataclass
class Entrant:
    """An engine with one choice of settings."""

    settings: str
    rates: Callable[[list[int], int], tuple[float, float]]
    rounds: list[list[float]] = field(default_factory=list)  # Each has a rate for each of WORK.

    def run_round(self, prompts: list[list[int]]) -> None:
        self.rounds.append([rate for prompt in prompts for rate in self.rates(prompt, OUTPUT)])

    def rate(self, work: int) -> float:
        return statistics.median(rates[work] for rates in self.rounds)


def fastest(entrants: list[Entrant], work: int) -> Entrant:
    return max(entrants, key=lambda entrant: entrant.rate(work))


def check_logprobs(
    name: str,
    folder: Path,
    answers: list[tuple[list[int], list[int], list[float]]],
    exact: bool = False,
) -> None:
    error, their_error = continuations.rms_errors(folder, answers, "cpu")
    errors = (
        f"{name}: RMS logprob error against float32 {error:.5f} "
        f"(transformers in BF16: {their_error:.5f})"
    )
    if not error <= (FLOAT32_ERROR if exact else continuations.ERROR_RATIO * their_error):
        sys.exit(f"WRONG: {errors}")
    print(errors, flush=True)


def baton_rates(cluster: Cluster, prompt: list[int], tokens: int) -> tuple[float, float]:
    """Prefill's and decode's tokens a second, by the clock of a client of the router."""
    body = {"prompt": prompt, "max_tokens": tokens, **serving.GREEDY}
    with measure(cluster) as traffic:
        start = time.perf_counter()
        events = [
            (time.perf_counter(), len(event["choices"][0]["token_ids"]))
            for event in cluster.stream("/v1/completions", body)
        ]
    assert traffic.decode["prompt_tokens_computed"] == len(prompt)
    assert sum(count for _, count in events) == tokens
    (first, with_first), (last, _) = events[0], events[-1]
    return len(prompt) / (first - start), (tokens - with_first) / (last - first)


def start_baton(stack: ExitStack, folder: Path, threads: int, dtype: str) -> Entrant:
    """A combined worker, whose answers have been checked."""
    start = partial(Cluster, "--device", "cpu", "--dtype", dtype, model=folder, quiet=True)
    bodies: list[Json] = [
        {"prompt": prompt, "max_tokens": CHECKED_OUTPUT, "temperature": i % 2, "seed": i}
        for i, prompt in enumerate(new_prompts(folder, CHECKED_PROMPTS))
    ]
    cluster = stack.enter_context(start("--prefill", 0, "--threads", threads))
    answers = [ask(cluster, **body) for body in bodies]
    with start("--local-prefill-tokens", 0, "--threads", 1, "--chunk-tokens", 48) as split:
        if ask_at_once(split, bodies) != answers:
            sys.exit(f"WRONG: split, chunked and batched answers in {dtype} differ")
    triples = [(b["prompt"], a.token_ids, a.logprobs) for b, a in zip(bodies, answers, strict=True)]
    check_logprobs(f"Baton, {dtype}", folder, triples, exact=dtype == "float32")
    return Entrant("", partial(baton_rates, cluster))


def start_llama(
    stack: ExitStack, folder: Path, threads: int, program: Path, model: Path
) -> list[Entrant]:
    """A server for each choice of settings. One's answers show that `model` is the same model."""
    servers = {
        settings: stack.enter_context(llama_cpp.serve(program, model, threads, settings))
        for settings in llama_cpp.SETTINGS
    }
    server = servers[llama_cpp.SETTINGS[0]]
    prompts = new_prompts(folder, CHECKED_PROMPTS[:2])
    check_logprobs(str(program), folder, [(p, *server.answer(p, CHECKED_OUTPUT)) for p in prompts])
    return [Entrant(settings, server.rates) for settings, server in servers.items()]


def bandwidth(threads: int) -> float:
    program = BIN.parent / "testbin" / "host_bandwidth_bench"
    return float(subprocess.check_output([program, str(threads)]))


def race(folder: Path, engines: dict[str, list[Entrant]]) -> None:
    """The engines take turns. Settings that are fastest at nothing in round one drop out."""
    for number in range(ROUNDS):
        note(f"round {number + 1} of {ROUNDS}; the load average is {os.getloadavg()[0]:.1f}")
        prompts = new_prompts(folder, PROMPTS)
        for entrants in engines.values():
            for entrant in entrants:
                entrant.run_round(prompts)
            if number == 0:
                winners = [fastest(entrants, work) for work in range(len(WORK))]
                entrants[:] = [entrant for entrant in entrants if entrant in winners]


def report(engines: dict[str, list[Entrant]]) -> None:
    print(f"\n| Tokens a second | {' | '.join(engines)} |\n|{'---|' * (len(engines) + 1)}")
    for work, name in enumerate(WORK):
        cells = []
        for entrants in engines.values():
            best = fastest(entrants, work)
            rates = [rates[work] for rates in best.rounds]
            cell = f"{best.rate(work):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
            cells.append(f"{cell} {best.settings}".strip())
        print(f"| {name} | {' | '.join(cells)} |")


def target_row(own: list[Entrant], peers: list[Entrant], threads: int, ceiling: float) -> str:
    """For the table of targets: the default settings against the best of llama.cpp's."""
    ours, theirs = ([fastest(side, i).rate(i) for i in range(len(WORK))] for side in (own, peers))
    cells = [f"{rates[-2]:,.0f} prefill, {rates[-1]:,.0f} decode" for rates in (ours, theirs)]
    met = all(one >= other for one, other in zip(ours, theirs, strict=True))
    return (
        f"| CPU, {threads} threads, {PROMPTS[-1]:,}-token prompt | llama.cpp's speed "
        f"| {cells[0] if met else f'**{cells[0]}: missed**'} | {cells[1]} | {ceiling:.0f} decode |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --cpu", description=__doc__)
    parser.add_argument(
        "--threads", type=int, default=torch.get_num_threads(), help="of each engine [all cores]"
    )
    parser.add_argument(
        "--llama-server",
        type=Path,
        action="append",
        metavar="PROGRAM",
        help="a build to compare with; may be repeated [conda-forge's, through micromamba]",
    )
    arguments = parser.parse_args()
    threads = arguments.threads
    if threads < 1:
        parser.error("--threads must be at least 1")
    for program in arguments.llama_server or ():
        if not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"--llama-server {program} is not a program")
    torch.set_num_threads(threads)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        programs = arguments.llama_server or [llama_cpp.install(scratch / "llama.cpp")]
        patterns = ["*.json", "merges.txt", "model.safetensors"]
        folder = Path(snapshot_download(MODEL, allow_patterns=patterns))
        model = scratch / "model.gguf"
        gguf_file.write(folder, model)

        note("checking the answers")
        engines = {f"Baton, {d}": [start_baton(stack, folder, threads, d)] for d in DTYPES}
        print("Split, chunked and batched answers equal combined and single ones, bit for bit")
        for program in programs:
            engines[str(program)] = start_llama(stack, folder, threads, program.absolute(), model)
        race(folder, engines)

    # The embeddings are also the last layer's weights, so a step reads the whole file.
    weights, speed = (folder / "model.safetensors").stat().st_size, bandwidth(threads)
    print(f"\n{MODEL}, {weights / 1e6:.0f} MB of BF16 weights; {threads} threads")
    print(f"Bandwidth {speed / 1e9:.1f} GB/s, which allows {speed / weights:.0f} tok/s of decode")
    report(engines)
    peers = [entrant for program in programs for entrant in engines[str(program)]]
    print(f"\n{target_row(engines[f'Baton, {DTYPES[0]}'], peers, threads, speed / weights)}")


if __name__ == "__main__":
    main()
