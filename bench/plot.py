"""Draws decode's throughput against its latency."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench import checkpoint, shapes
from bench.serving import Decoding


def draw(sweeps: dict[str, list[Decoding]], bandwidth: float, card: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    keys = shapes.FULL.keys
    batches = range(1, shapes.FULL.seqs + 1, 5)
    floors = [shapes.floor_rate(checkpoint.CONFIG, bandwidth, batch, keys) for batch in batches]
    latencies = [1000 * batch / rate for batch, rate in zip(batches, floors, strict=True)]
    axes.plot(latencies, floors, "--", color="gray", label="Only reading weights and cache")
    for number, (name, sweep) in enumerate(sweeps.items()):
        points = [(1000 * run.batch / run.rate, run.rate) for run in sweep]
        axes.plot(*zip(*points, strict=True), marker="ox"[number], markersize=4, label=name)
        for run, point in zip(sweep, points, strict=True):
            if number == 0 and run.batch not in (2, 4):
                axes.annotate(
                    str(run.batch),
                    point,
                    xytext=(8, -2 if run.batch == 1 else -9),
                    textcoords="offset points",
                )
    axes.margins(x=0.1)
    axes.set(
        title=f"Decode by batch size\nQwen3-8B's shape, {keys:,} keys each, {card}",
        xlabel="Milliseconds between a request's tokens",
        ylabel="Tokens a second, all requests",
        xlim=(0, None),
        ylim=(0, None),
    )
    axes.title.set_size(11)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "baton"}):
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
