"""llama.cpp's server, as the peer on the CPU."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from harness.cluster import Json
from harness.environment import free_port, wait_until

# Which is fastest depends on the build and on the work, so the benchmark tries each.
# A word with "=" goes into the environment.
SETTINGS = [
    "--flash-attn on",
    "--flash-attn on OMP_PROC_BIND=true",
    "--flash-attn on -ctk f32 -ctv f32",
    "--flash-attn off",
]


def install(folder: Path) -> Path:
    """Puts conda-forge's CPU build in `folder`, and returns its server."""
    if shutil.which("micromamba") is None:
        sys.exit("name a build of llama.cpp with --llama-server, or install micromamba")
    channel = ("--override-channels", "--channel", "conda-forge")
    command = ("micromamba", "create", "--quiet", "--yes", "--prefix", str(folder), *channel)
    subprocess.run([*command, "llama.cpp=*=cpu*"], stdout=sys.stderr, check=True)
    return folder / "bin" / "llama-server"


class Server:
    def __init__(self, url: str) -> None:
        self.url = url

    def healthy(self) -> bool:
        try:
            return requests.get(self.url + "/health", timeout=60).status_code == 200
        except requests.ConnectionError:
            return False

    def _complete(self, prompt: list[int], tokens: int, **fields: object) -> Json:
        greedy = {"samplers": ["top_k"], "top_k": 1, "ignore_eos": True, "cache_prompt": False}
        body = {"prompt": prompt, "n_predict": tokens, **greedy, **fields}
        response = requests.post(self.url + "/completion", json=body, timeout=600)
        assert response.status_code == 200, response.text
        reply: Json = response.json()
        return reply

    def answer(self, prompt: list[int], tokens: int) -> tuple[list[int], list[float]]:
        """A greedy continuation and its logprobs."""
        steps = self._complete(prompt, tokens, n_probs=1)["completion_probabilities"]
        return [step["id"] for step in steps], [step["logprob"] for step in steps]

    def rates(self, prompt: list[int], tokens: int) -> tuple[float, float]:
        """Prefill's and decode's tokens a second, by the server's clock, which leaves out HTTP."""
        timings = self._complete(prompt, tokens)["timings"]
        assert (timings["prompt_n"], timings["predicted_n"]) == (len(prompt), tokens), timings
        # The first token comes from prefill.
        return (
            1000 * len(prompt) / timings["prompt_ms"],
            1000 * (tokens - 1) / timings["predicted_ms"],
        )


@contextmanager
def serve(program: Path, model: Path, threads: int, settings: str) -> Iterator[Server]:
    port = free_port()
    server = Server(f"http://127.0.0.1:{port}")
    flags = f"--port {port} --threads {threads} --ctx-size 2048 --parallel 1 --cache-ram 0"
    words = f"{flags} {settings} OMP_NUM_THREADS={threads}".split()
    command = [str(program), "--model", str(model), *(word for word in words if "=" not in word)]
    variables = dict(word.split("=") for word in words if "=" in word)
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or server.healthy(), str(program), 120)
            if process.poll() is not None:
                log.seek(0)
                sys.exit(f"{program} exited while starting:\n{log.read()}")
            yield server
        finally:
            process.kill()
