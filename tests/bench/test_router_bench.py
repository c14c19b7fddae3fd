"""The benchmark of the router's cost still runs. Its figures are not judged."""

import subprocess

from harness import BIN, FIXTURES


def test_tokens_flow_on_all_three_paths():
    command = [BIN / "router_bench", "--model", FIXTURES / "qwen3", "--streams", "100"]
    result = subprocess.run([*command, "--tokens", "5"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rates = [float(row.split("|")[2]) for row in result.stdout.splitlines()[2:]]
    assert len(rates) == 3 and min(rates) > 0
