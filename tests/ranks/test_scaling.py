"""`baton scale` and `baton drain` start and end whole groups under `baton up`."""

from harness import Cluster, is_running
from harness.answers import ask, random_prompt
from ranks.models import divisible
from scale.support import report


def test_groups_come_and_go_whole(tmp_path):
    flags = ("--prefill", 0, "--decode-tp", 2, "--kv-pages", 64, "--threads", 1)
    body = {"prompt": random_prompt(40), "max_tokens": 8, "temperature": 1, "seed": 1}
    with Cluster(*flags, model=divisible("qwen3", tmp_path)) as server:
        router = ("--router", server.grpc_address)
        first, answer = server.worker("decode"), ask(server, **body)

        (added,) = report("scale", "decode", 2, *router)["added"]
        (second,) = (worker for worker in server.workers("decode") if worker["id"] == added)
        assert len({*first["rank_pids"], *second["rank_pids"]}) == 4

        assert report("drain", first["id"], *router)["removed"] == [first["id"]]
        assert not any(map(is_running, first["rank_pids"]))
        assert ask(server, **body) == answer
    assert not any(map(is_running, second["rank_pids"]))
