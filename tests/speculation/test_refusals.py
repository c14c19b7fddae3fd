"""A drafter that does not fit stops the start, and a pair that differs in it is refused."""

import json
import struct

import pytest

from cli.commands import UP, baton, failure
from faults.support import PAIR, StrictFleet
from harness import FIXTURES
from harness.answers import ask, measure
from harness.checkpoints import copy_model, read_tensors, write_tensors
from speculation.language import text
from speculation.support import (
    COMBINED,
    DRAFTERS,
    DRAFTS,
    EAGLE3,
    LAYERED,
    TARGET,
    counts,
    speculating,
)

TAPS = "eagle_aux_hidden_state_layer_ids"


def refusal(*flags, model=TARGET):
    return failure(*UP, "--model", model, "--kv-pages", 50, *flags)


def edited(folder, source, name, edit):
    """An `edit` that returns None removes the tensor."""
    tensors = read_tensors(copy_model(folder, source))
    if tensor := edit(tensors.pop(name)):
        tensors[name] = tensor
    write_tensors(folder, tensors)
    return folder


def first_offset(offset):
    return lambda d2t: d2t._replace(data=struct.pack("<q", offset) + d2t.data[8:])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"hidden_size": 64}, "hidden_size is 64; the target's hidden size is 48"),
        ({"target_hidden_size": 72}, "target_hidden_size is 72; the target's hidden size is 48"),
        ({"hidden_size": 64, "target_hidden_size": 48}, "has shape"),
        ({"vocab_size": 300}, "vocab_size is 300; the target's vocabulary is 267"),
        ({"draft_vocab_size": 268}, "draft_vocab_size is 268"),
        ({"draft_vocab_size": 50}, "lm_head.weight"),
        ({TAPS: [1, 3, 7]}, "inputs of layers 1, 3, 7, but the target has 6 layers"),
        ({"eagle_config": {TAPS: [1, 3, 2**31 - 1]}}, "but the target has 6 layers"),
        ({TAPS: [-1, -1, -1]}, "expected integers from 0"),
        ({TAPS: [1, 3]}, "reads three of the target's layers"),
        ({"num_hidden_layers": 2}, "num_hidden_layers is 2"),
        ({"eagle_config": {"use_aux_hidden_state": False}}, "eagle_config.use_aux_hidden_state"),
        ({"parallel_drafting": True}, "parallel_drafting is true"),
        ({"speculators_model_type": "medusa"}, "only eagle3"),
        ({"fc_norm": True}, "fc_norm.0.weight"),
    ],
)
def test_an_eagle3_config_that_does_not_fit(tmp_path, config, message):
    assert message in refusal("--draft", copy_model(tmp_path / "head", EAGLE3, **config))


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("d2t", lambda _: None),
        ("d2t", first_offset(267)),
        ("d2t", first_offset(-1)),
        ("d2t", first_offset(2**32)),
        ("fc.weight", lambda fc: fc._replace(shape=[48, 96], data=fc.data[: 48 * 96 * 2])),
        ("midlayer.hidden_norm.weight", lambda _: None),
    ],
    ids=["no_d2t", "d2t_above", "d2t_below", "d2t_wraps", "eagle_1", "no_norm"],
)
def test_eagle3_tensors_that_do_not_fit(tmp_path, name, edit):
    assert name in refusal("--draft", edited(tmp_path / "head", EAGLE3, name, edit))


def test_default_taps_that_a_shallow_target_lacks(tmp_path):
    head = copy_model(tmp_path / "head", EAGLE3, hidden_size=72)
    assert "the target has 2 layers" in refusal("--draft", head, model=FIXTURES / "qwen3")


def test_mtp_without_its_layer(tmp_path):
    assert "no MTP layer" in refusal("--draft", "mtp", model=FIXTURES / "qwen3")
    promised = copy_model(tmp_path / "model", num_nextn_predict_layers=1)
    assert "model.layers.2." in refusal("--draft", "mtp", model=promised)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("norm.weight", lambda norm: norm._replace(data=b"\xc0\x7f" + norm.data[2:])),
        ("d2t", lambda d2t: d2t._replace(data=bytes(len(d2t.data)))),
    ],
    ids=["nan", "blank_d2t"],
)
def test_a_useless_drafter_is_reported(plain, servers, tmp_path, name, edit):
    warning = "no draft was accepted in 64 attempts"
    expected = ask(plain, text(40), max_tokens=100)
    with speculating(edited(tmp_path / "head", EAGLE3, name, edit), *COMBINED) as cluster:
        assert ask(cluster, text(40), max_tokens=100) == expected
    assert cluster.log().count(warning) == 1
    assert ask(servers("eagle3"), text(40), max_tokens=400).token_ids[:100] == expected.token_ids
    assert warning not in servers("eagle3").log()


def test_a_drafters_taps_and_window_are_logged():
    with speculating(DRAFTS / "eagle3-speculators", *COMBINED) as cluster:
        assert "reads the inputs of layers 0, 2 and 5" in cluster.log()
        assert "sliding_window is not applied: past 2048 tokens" in cluster.log()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--draft", "ngarm"), "ngarm"),
        (("--draft", DRAFTS), "config.json"),
        (("--draft", TARGET), "num_hidden_layers is 6"),
        (("--draft-tokens", 2), "needs a drafter"),
        (("--draft", "mtp", "--draft-tokens", 0), "would draft nothing"),
        (("--draft", "mtp", "--draft-tokens", 1000), "--draft-tokens"),
        (("--draft", "mtp", "--draft-budget", "some"), "--draft-budget"),
        # The bound for 136 tokens and four drafts is one slot more than nine pages.
        (("--draft", "mtp", "--draft-tokens", 4, "--max-context", 136, "--kv-pages", 9), "need 10"),
    ],
)
def test_bad_flags(flags, message):
    assert message in failure(*UP, "--model", TARGET, *flags)


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_plan_lists_the_draft_layer_and_the_reserve(drafter):
    flags = ("--draft", DRAFTERS[drafter], "--draft-tokens", 4, "--max-context", 128)
    plan = json.loads(baton("plan", "--model", TARGET, "--json", *flags).stdout)
    owners = [region["owner"] for region in plan["regions"]]
    assert owners == ["target"] * 6 + ["draft"] * (drafter in LAYERED)
    assert plan["slots_per_request"] == 137


def flip_a_bit(tensor):
    return tensor._replace(data=bytes([tensor.data[0] ^ 1]) + tensor.data[1:])


@pytest.mark.parametrize(
    ("prefill", "decode", "words"),
    [
        (lambda _: "none", "mtp", ["lacks draft.kv.6"]),
        (lambda _: "ngram", EAGLE3, ["lacks draft.kv."]),
        (lambda _: "mtp", EAGLE3, ["mtp", "eagle3"]),
        (lambda folder: copy_model(folder, EAGLE3, **{TAPS: [1, 2, 3]}), EAGLE3, [TAPS]),
        (lambda folder: edited(folder, EAGLE3, "fc.weight", flip_a_bit), EAGLE3, ["weights"]),
    ],
    ids=["none", "ngram", "mtp", "taps", "one_weight_bit"],
)
def test_a_prefill_worker_without_this_drafter_is_refused(plain, tmp_path, prefill, decode, words):
    flags = ("--draft", prefill(tmp_path / "head")), ("--draft", decode, "--draft-budget", "fixed")
    with StrictFleet(*flags, model=TARGET) as fleet:
        link = fleet.links()[PAIR]
        assert link["state"] == "refused"
        assert all(word in link["problem"] for word in words), link["problem"]
        with measure(fleet) as traffic:
            assert ask(fleet, text(40)) == ask(plain, text(40))
        assert fleet.fallbacks() == {"no_link": 1}
    assert traffic.decode["kv_bytes_received"] == 0
    assert counts(traffic)["accepted"] > 0


@pytest.mark.parametrize(
    ("prefill", "decode"),
    [
        ((), ("--draft", "ngram")),
        (("--draft", "mtp", "--draft-tokens", 1), ("--draft", "mtp", "--draft-tokens", 5)),
    ],
    ids=["ngram_on_decode_only", "other_widths"],
)
def test_workers_with_the_same_layers_pair(plain, prefill, decode):
    with (
        StrictFleet(prefill, (*decode, "--draft-budget", "fixed"), model=TARGET) as fleet,
        measure(fleet) as traffic,
    ):
        assert ask(fleet, text(60)) == ask(plain, text(60))
    traffic.assert_handed_off(4)
    assert counts(traffic)["accepted"] > 0
