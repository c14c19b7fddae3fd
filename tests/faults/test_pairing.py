"""Two workers exchange pages only if they match, and only once their link has been tried."""

import itertools
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from faults.support import FULL, PAIR, StrictFleet, assert_hands_off, fresh_prompt
from harness import BIN, DEVICE, Cluster, wait_until
from harness.answers import ask, measure, pages, random_prompt
from harness.checkpoints import copy_model, read_tensors, write_tensors

cpu_only = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU has one dtype")


def edited_model(folder, suffix, edit, **config):
    """Applies `edit` to the tensors whose names end in `suffix`."""
    tensors = read_tensors(copy_model(folder, **config))
    edited = {name: edit(tensor) for name, tensor in tensors.items() if name.endswith(suffix)}
    write_tensors(folder, tensors | edited)
    return folder


def one_weight_bit(folder):
    def flip(tensor):
        return tensor._replace(data=bytes([tensor.data[0] ^ 1]) + tensor.data[1:])

    return ("--model", edited_model(folder, "layers.1.mlp.up_proj.weight", flip))


def half_the_heads_twice_as_wide(folder):
    def widen(tensor):
        return tensor._replace(shape=[128], data=tensor.data * 2)

    config = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 128}
    return ("--model", edited_model(folder, ("q_norm.weight", "k_norm.weight"), widen, **config))


@pytest.mark.parametrize(
    ("prefill_flags", "message", "same_page_bytes"),
    [
        pytest.param(
            lambda _: ("--page-size", 32),
            "page_size: prefill has 32, decode has 16",
            False,
            id="page_size",
        ),
        pytest.param(
            lambda _: ("--dtype", "bfloat16"),
            "dtype: prefill has bfloat16, decode has float32",
            False,
            id="dtype",
            marks=cpu_only,
        ),
        pytest.param(
            lambda _: ("--dtype", "bfloat16", "--page-size", 32),
            "dtype: prefill has bfloat16, decode has float32",
            True,
            id="dtype_and_page_size",
            marks=cpu_only,
        ),
        pytest.param(
            half_the_heads_twice_as_wide,
            "num_attention_heads: prefill has 2, decode has 4",
            True,
            id="heads",
        ),
        pytest.param(
            lambda folder: ("--model", copy_model(folder, rms_norm_eps=1e-5)),
            "rms_norm_eps: prefill has 1e-05, decode has 1e-06",
            True,
            id="arithmetic",
        ),
        pytest.param(one_weight_bit, "weights: prefill has ", True, id="one_weight_bit"),
    ],
)
def test_mismatched_pair_is_refused_by_name(
    relay, combined, tmp_path, prefill_flags, message, same_page_bytes
):
    prompt = fresh_prompt(50)
    fleet = StrictFleet(prefill_flags(tmp_path / "model"))
    relay.divert(fleet)
    with fleet:
        assert ask(fleet, prompt) == ask(combined, prompt)
        prefill, decode = fleet.workers()
        assert (prefill["state"], decode["state"]) == ("ready", "ready")
        assert (prefill["page_bytes"] == decode["page_bytes"]) == same_page_bytes
        assert fleet.links()[PAIR]["state"] == "refused"
        assert message in link_line(fleet)
        assert fleet.fallbacks() == {"no_link": 1}
        assert (decode["kv_bytes_received"], relay.data.connections) == (0, 0)


def status_text(fleet):
    command = [BIN / "baton", "status", "--router", fleet.grpc_address]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stdout


def link_line(fleet):
    """What `baton status` tells a person of the fleet's one link."""
    lines = status_text(fleet).splitlines()
    return next(line for line in lines if line.startswith("link prefill-0 -> decode-0"))


def test_a_rolling_upgrade_never_mixes_weights(combined, tmp_path):
    def reverse_rows(tensor):
        size = len(tensor.data) // tensor.shape[0]
        rows = [tensor.data[start : start + size] for start in range(0, len(tensor.data), size)]
        return tensor._replace(data=b"".join(reversed(rows)))

    new_model = edited_model(tmp_path / "qwen3", "layers.0.self_attn.v_proj.weight", reverse_rows)
    prompts = [random_prompt(length) for length in range(40, 200, 20)]
    with Cluster("--prefill", 0, "--kv-pages", 300, model=new_model) as upgraded:
        references = [{"old": ask(combined, p), "new": ask(upgraded, p)} for p in prompts]
    served, done, numbers = [], threading.Event(), itertools.count()

    def keep_asking():
        while not done.is_set():
            number = next(numbers)
            answer = ask(fleet, prompts[number % len(prompts)], cache_salt=str(number))
            expected = references[number % len(prompts)]
            (revision,) = (name for name in expected if expected[name] == answer)
            served.append(revision)

    def serve_a_while(revisions):
        def enough():
            for client in clients:
                assert not client.done(), client.exception()
            return len(served) >= start + 20 and set(served[start:]) >= revisions

        start = len(served)
        wait_until(enough, f"answers from {revisions}")

    def link_states():
        return {pair: link["state"] for pair, link in fleet.links().items()}

    with StrictFleet(prefills=2, decodes=2) as fleet, ThreadPoolExecutor(4) as pool:
        # The router knows four addresses, of which two are vacant at first.
        for name in ("prefill-1", "decode-1"):
            fleet.stop(name)
            fleet.members[name].flags += ("--model", new_model)
        wait_until(lambda: link_states() == {PAIR: "ready"}, "two workers to be left")
        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            serve_a_while({"old"})
            fleet.start("prefill-1")
            states = {PAIR: "ready", ("prefill-1", "decode-0"): "refused"}
            wait_until(lambda: link_states() == states, "the new prefill worker")
            serve_a_while({"old"})
            assert fleet.status_of("prefill-1")["prompt_tokens_computed"] == 0

            fleet.start("decode-1")
            states |= {("prefill-1", "decode-1"): "ready", ("prefill-0", "decode-1"): "refused"}
            wait_until(lambda: link_states() == states, "the new decode worker")
            serve_a_while({"old", "new"})
            assert "weights" in fleet.links()["prefill-0", "decode-1"]["problem"]
            assert fleet.fallbacks("decode-0") == {}

            assert fleet.stop("prefill-0") == 0
            serve_a_while({"old", "new"})
            assert fleet.stop("decode-0") == 0
            serve_a_while({"new"})
        finally:
            done.set()
        for client in clients:
            client.result()
        fleet.wait_clean()
        sent = fleet.status_of("prefill-1")["kv_bytes_sent"]
        assert fleet.status_of("decode-1")["kv_bytes_received"] == sent > 0


def launch(fleet, stack):
    """Like `with fleet`, but waits only until the router answers."""
    stack.push(fleet)
    fleet.launch()
    wait_until(lambda: status_text(fleet), "the router")


def test_not_ready_until_a_slow_link_has_been_tried(relay, combined):
    prompt = fresh_prompt(100)
    expected = ask(combined, prompt)
    fleet = StrictFleet()
    relay.divert(fleet)
    with ExitStack() as stack:
        with relay.data.stalled(at="pages"):
            launch(fleet, stack)
            assert relay.data.holding.wait(30)
            until = time.monotonic() + (5 if FULL else 1)
            while time.monotonic() < until:
                assert not fleet.healthy()
                assert fleet.links()[PAIR]["state"] == "connecting"
        wait_until(fleet.healthy, "/health")

        # A request that had any setting up left to do would now fall back.
        relay.data.refusing = relay.control.refusing = True
        assert ask(fleet, prompt) == expected
        decode = fleet.worker("decode")
        assert decode["kv_bytes_received"] == pages(100) * decode["page_bytes"]
        assert fleet.fallbacks() == {}


@pytest.mark.parametrize("silently", [True, False], ids=["dropped", "closed"])
def test_a_blocked_link_is_named_and_never_used(relay, combined, silently):
    fleet = StrictFleet(decode=("--transfer-timeout", 2))
    relay.divert(fleet)
    with ExitStack() as stack:
        with relay.data.stalled():
            relay.data.refusing = not silently
            launch(fleet, stack)
            problem = fleet.wait_broken()["problem"]
            assert "trial" in problem or "UCX" in problem
            assert "broken" in link_line(fleet)
            with measure(fleet) as traffic:
                for prompt in (fresh_prompt(100) for _ in range(3)):
                    assert ask(fleet, prompt) == ask(combined, prompt)
            assert traffic.prefill["prompt_tokens_computed"] == 0
            assert fleet.fallbacks() == {"no_link": 3}
            relay.data.refusing = False
        fleet.wait_linked()
        assert fleet.healthy()
        assert_hands_off(fleet, combined)
