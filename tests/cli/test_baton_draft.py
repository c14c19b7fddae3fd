"""`baton up --draft`: its flags, model ids, and start-up errors."""

import json
import re

import pytest
import requests
from commands import UP, baton, failure, serve
from mock_hub import MockHub, is_large
from pytorch_file import pytorch_file

from harness import FIXTURES
from harness.checkpoints import read_tensors

TARGET = FIXTURES / "drafts" / "target"
HEAD = FIXTURES / "drafts" / "eagle3"
MODEL, DRAFTER = "example/target", "example/target_eagle3"
IDS = ("--model", MODEL, "--draft", DRAFTER)
BIN_FILE = "pytorch_model.bin"
CONFIG = json.loads((HEAD / "config.json").read_text())
HEAD_FILES = {
    "config.json": json.dumps(CONFIG).encode(),
    BIN_FILE: pytorch_file(read_tensors(HEAD)),
}


@pytest.fixture
def hub():
    server = MockHub(MODEL)
    server.publish({path.name: path.read_bytes() for path in TARGET.iterdir()})
    server.publish(HEAD_FILES | {"tokenizer.json": b"unused"}, model=DRAFTER)
    yield server
    server.close()


@pytest.fixture
def env(hub, tmp_path):
    return {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path}


def speculate(*flags, env=None):
    """Decode's `speculation` after one request, and the table of `baton status`."""
    fixed = ("--draft-tokens", 2, "--draft-budget", "fixed", "--kv-pages", 64)
    with serve(*flags, *fixed, env=env) as server:
        body = {"prompt": "abc", "max_tokens": 60, "temperature": 0, "ignore_eos": True}
        requests.post(server.url + "/v1/completions", json=body, timeout=60).raise_for_status()
        status = ("status", "--router", server.router)
        workers = json.loads(baton(*status, "--json").stdout)["workers"]
        assert workers[-1]["local_fallbacks"] == 0
        return workers[-1]["speculation"], baton(*status).stdout


def test_a_downloaded_pytorch_drafter_drafts_as_its_safetensors_do(env, tmp_path):
    expected, table = speculate("--model", TARGET, "--draft", HEAD)
    assert (expected["drafter"], expected["dynamic"]) == ("eagle3", False)
    assert len(expected["proposed_by_depth"]) == 2
    accepted = expected["accepted_by_depth"]
    assert accepted[0] > 0
    assert re.search(rf"\ndecode-0 +eagle3 +{sum(accepted)}/\d+ +\d+% \d+% .*\(fixed\)\n", table)

    assert speculate(*IDS, env=env)[0]["accepted_by_depth"] == accepted
    (snapshot,) = tmp_path.glob("hub/models--example--target_eagle3/snapshots/*")
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == HEAD_FILES
    offline, _ = speculate(*IDS, env=env | {"HF_HUB_OFFLINE": 1})
    assert offline["accepted_by_depth"] == accepted


def test_plan_fetches_only_the_drafters_config(hub, env):
    plan = json.loads(baton("plan", "--device", "cpu", *IDS, "--json", env=env).stdout)
    assert [region["owner"] for region in plan["regions"]].count("draft") == 1
    assert not any(is_large(call.file) for call in hub.calls)


def test_a_drafter_that_does_not_fit_is_refused_before_any_weights(hub, env):
    config = json.dumps(CONFIG | {"vocab_size": 300}).encode()
    hub.publish(HEAD_FILES | {"config.json": config}, "wide", DRAFTER)
    error = failure(*UP, *IDS, "--draft-revision", "wide", env=env)
    assert f"--draft {DRAFTER}: " in error
    assert "vocab_size" in error
    assert not any(is_large(call.file) for call in hub.calls)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--draft example/absent", "--draft example/absent: there is no such folder"),
        ("--draft ngrams", "mtp nor ngram"),
        ("--draft ngram --draft-revision main", "--draft-revision is for model ids"),
        (f"--draft {DRAFTER} --draft-revision ../x", "--draft-revision '../x'"),
        ("--draft ngram --draft-tokens 0", "--draft-tokens 0"),
        ("--draft ngram --draft-budget some", "--draft-budget"),
    ],
)
def test_a_bad_flag_is_named(env, flags, named):
    assert named in failure(*UP, "--model", TARGET, *flags.split(), env=env)


def test_mtp_needs_a_checkpoint_that_has_it():
    assert "no MTP layer" in failure(*UP, "--model", FIXTURES / "qwen3", "--draft", "mtp")


@pytest.mark.parametrize(
    ("config", "weights", "named"),
    [
        ({}, None, "nor pytorch_model.bin"),
        ({}, HEAD_FILES[BIN_FILE][:-100], "pytorch_model.bin: truncated"),
        ({"intermediate_size": 64}, HEAD_FILES[BIN_FILE], "gate_proj.weight has shape"),
    ],
    ids=["absent", "truncated", "shape"],
)
def test_a_drafters_bad_weights_stop_the_start(tmp_path, config, weights, named):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | config))
    if weights:
        (tmp_path / BIN_FILE).write_bytes(weights)
    assert named in failure(*UP, "--model", TARGET, "--draft", tmp_path)
