"""Prints the figures as Markdown tables, and judges each against its target."""

from collections.abc import Iterable
from typing import Any

from bench import shapes
from bench.checkpoint import CONFIG, SMALL_CONFIG
from bench.libraries import Timed
from bench.served import BRIEF_PROMPTS, OUTPUT, SHORT_PROMPT
from bench.serving import Decoding
from bench.shapes import ALONE, FULL, LONG, LONG_PREFILL, MIDDLING, PREFILL, Shape
from bench.targets import STEPS, Figures

Row = list[str]


def _table(heads: Row, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def _judged(text: str, met: bool) -> str:
    return text if met else f"**{text}: missed**"


def _both(cells: Iterable[str]) -> str:
    return " / ".join(cells)


def _decode_row(
    f: Figures, work: str, share: float, config: Any, runs: list[Decoding], peer: Timed
) -> Row:
    """Each run is judged by the floor at its own mean context."""
    floors = [shapes.floor_rate(config, f.bandwidth, run.batch, run.context) for run in runs]
    return [
        work,
        f"{share:.0%} of the floor",
        _both(
            _judged(f"{run.rate:,.0f} tok/s ({run.rate / floor:.1%})", run.rate >= share * floor)
            for run, floor in zip(runs, floors, strict=True)
        ),
        f"{runs[0].batch / peer.step:,.0f}, cuBLAS and {peer.fastest} alone",
        f"{floors[0]:,.0f}",
    ]


def _serving_rows(f: Figures) -> list[Row]:
    work = f"Decode, batch 1, {SHORT_PROMPT}-token prompt"
    alone = _decode_row(f, work, 0.85, CONFIG, [s.alone for s in f.large], f.libraries[ALONE])
    alone[3] += f"; {f.transformers_rate:.0f}, transformers {'' if f.compiled else 'un'}compiled"
    work = f"Decode, batch {FULL.seqs}, {FULL.keys:,} tokens of context each"
    runs = [s.sweep[-1] for s in f.large if s.sweep]
    full = [work, "75% of the floor", "Does not fit", "", ""]
    if runs:
        full = _decode_row(f, work, 0.75, CONFIG, runs, f.libraries[FULL])
    runs = [s.long for s in f.large]
    long = _decode_row(f, "Decode, batch 1, 32k context", 0.8, CONFIG, runs, f.libraries[LONG])
    speeds = [(s.prefill_seconds, f.transformers_prefill / s.prefill_seconds) for s in f.large]
    peer = f.libraries[PREFILL]
    prefill = [
        str(PREFILL),
        "1.35 times transformers' speed",
        _both(_judged(f"{1000 * t:.1f} ms ({ratio:.2f})", ratio >= 1.35) for t, ratio in speeds),
        f"{1000 * peer.step:.1f}, cuBLAS and {peer.fastest} alone; "
        f"{1000 * f.transformers_prefill:.1f}, transformers",
        f"{1000 * shapes.prefill_flops(CONFIG, PREFILL.rows) / f.flops:.1f}",
    ]
    return [alone, full, long, prefill]


def _attention_rows(f: Figures) -> list[Row]:
    tera = shapes.attention_flops(CONFIG, LONG_PREFILL.rows) / 1e12
    own, peers = f.attention[LONG_PREFILL], f.libraries[LONG_PREFILL].attention
    prefill = [
        "Paged causal prefill attention, 8k tokens",
        "cuDNN's speed",
        _judged(f"{tera / own:.0f} TFLOPS", own <= peers["cuDNN"]),
        "; ".join(f"{tera / time:.0f}, {name}" for name, time in peers.items()),
        f"{f.flops / 1e12:.0f}",
    ]
    tera = MIDDLING.seqs * MIDDLING.keys * shapes.key_bytes(CONFIG) / 1e12
    own, peers = f.attention[MIDDLING], f.libraries[MIDDLING].attention
    share = 1e12 * tera / own / f.bandwidth
    decode = [
        "Paged decode attention, batch 64, 4k context",
        "90% of read bandwidth",
        _judged(f"{tera / own:.2f} TB/s ({share:.1%})", share >= 0.9),
        "; ".join(f"{tera / time:.2f}, {name}" for name, time in peers.items()),
        f"{f.bandwidth / 1e12:.2f}",
    ]
    return [prefill, decode]


def _without_rule_3(f: Figures, shape: Shape) -> float:
    """A step with products in any order, less what a library's attention would save."""
    saved = max(f.attention[shape] - min(f.libraries[shape].attention.values()), 0)
    return float(min(f.steps[shape], f.any_order_steps[shape]) - CONFIG.num_hidden_layers * saved)


def _rule_3_cost(f: Figures, shape: Shape) -> float:
    return f.steps[shape] / _without_rule_3(f, shape) - 1


def _other_rows(f: Figures) -> list[Row]:
    idle = f.logged.idle_share
    cost = max(_rule_3_cost(f, shape) for shape in STEPS)
    rows = [
        [
            f"GPU idle between steps, batch {FULL.seqs}, top-p",
            "Under 2%",
            _judged(f"{idle:.2%}", idle < 0.02),
        ],
        [
            "Rule 3, against the fastest variant without it",
            "At most 5% slower",
            _judged(f"{cost:.1%} at worst", cost <= 0.05),
        ],
        [
            "Start to first token, weights in the page cache",
            "Under 10 s",
            _both(_judged(f"{s.start_seconds:.1f} s", s.start_seconds < 10) for s in f.large),
        ],
        [
            "A worker's device memory beside weights and pages",
            "Under 3 GB",
            _both(_judged(f"{s.other_bytes / 1e9:.2f} GB", s.other_bytes < 3e9) for s in f.large),
        ],
    ]
    runs = [s.alone for s in f.small]
    work = "Qwen3-0.6B's shape, batch 1"
    small = _decode_row(f, work, 0.55, SMALL_CONFIG, runs, f.small_libraries)
    return [*([*row, "", ""] for row in rows), small]


def _steps_table(f: Figures) -> str:
    heads = [
        "A bare step, ms",
        "Baton",
        "Products in any order",
        "Attention, µs a layer: Baton, the best library",
        "Fastest without rule 3",
        "Rule 3's cost",
    ]
    return _table(
        heads,
        (
            [
                str(shape),
                f"{1000 * f.steps[shape]:.2f}",
                f"{1000 * f.any_order_steps[shape]:.2f}",
                f"{1e6 * f.attention[shape]:.1f}, "
                f"{1e6 * min(f.libraries[shape].attention.values()):.1f}",
                f"{1000 * _without_rule_3(f, shape):.2f}",
                f"{_rule_3_cost(f, shape):.1%}",
            ]
            for shape in STEPS
        ),
    )


def _more_table(f: Figures) -> str:
    logged = f.logged
    rows = [
        [
            f"First token of {size} tokens",
            _both(f"{1000 * s.brief_seconds[i]:.1f} ms" for s in f.large),
        ]
        for i, size in enumerate(BRIEF_PROMPTS)
    ]
    rows.append(
        [
            f"{FULL.seqs} requests at once, {SHORT_PROMPT} in, {OUTPUT} out, prefill included",
            _both(f"{s.throughput:,.0f} tok/s" for s in f.large),
        ]
    )
    for name, seconds in (
        ("From the end of prefill to the first decode step", logged.gap_seconds),
        ("All that a hand-off adds to the first token", logged.hand_off_seconds),
    ):
        share = seconds / logged.local_seconds
        work = f"{name}, {PREFILL.rows:,} tokens over {logged.link}"
        rows.append([work, f"{1000 * seconds:.1f} ms ({share:.1%})"])
    return _table(["Also", "Combined / split"], rows)


def markdown(f: Figures, cpu_row: str) -> str:
    heads = ["Work", "Target", "Baton: combined / split", "Peers", "Ceiling"]
    rows = [*_serving_rows(f), *_attention_rows(f), *_other_rows(f)]
    opening = (
        f"{f.card}, random BF16 weights. The card moved {f.bandwidth / 1e12:.2f} TB/s, "
        f"and multiplied at {f.flops / 1e12:.0f} TFLOPS.\n"
        "Split and batched answers equal combined and single ones, bit for bit.\n"
        f"RMS error of logprobs against float32: {f.errors[0]} at 8B, {f.errors[1]} at 0.6B."
    )
    return "\n\n".join(
        [opening, f"{_table(heads, rows)}\n{cpu_row}", _steps_table(f), _more_table(f)]
    )
