"""What `baton plan` says of sliding layers, and that a hand-off agrees."""

import json

import pytest

from harness import DEVICE
from models.support import baton, plan
from window.shapes import PUBLISHED
from window.transfer_size import NARROW, bytes_received, write_model

TOKENS = 32768


def configured(folder, shape):
    (folder / "config.json").write_text(json.dumps(shape.config()))
    return folder


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_long_prompt_moves_little_more_than_the_full_layers_and_a_window(tmp_path, name):
    shape = PUBLISHED[name]
    report = plan(configured(tmp_path, shape), "--prompt-tokens", TOKENS)
    assert 1 <= report["transfer_bytes"] / shape.least_bytes(TOKENS, element_bytes=2) < 1.1
    assert [(r["layer"], r["bytes_per_token"], r.get("window")) for r in report["regions"]] == [
        (i, 4 * shape.kv_width(i), shape.window if shape.slides(i) else None)
        for i in range(shape.layers - shape.shared_layers)
    ]


def test_a_card_holds_fewer_tokens_in_short_requests(tmp_path):
    model = configured(tmp_path, PUBLISHED["31B"])
    short, long = (plan(model, "--gpu-memory", 80, "--prompt-tokens", n) for n in (512, TOKENS))
    # Ten of its layers are full, at 8 KiB a token, and fifty slide, at 16 KiB.
    assert (long["bytes_per_token"], long["window_bytes_per_token"]) == (81920, 819200)
    pool_bytes = short["card_tokens"] * (81920 + 819200)
    assert 60 << 30 < pool_bytes < 72 << 30
    requests = long["card_tokens"] / TOKENS
    assert requests * long["transfer_bytes"] == pytest.approx(pool_bytes, rel=1e-3)

    table = baton("plan", "--model", model, "--device", "cuda").stdout
    assert table.count("window 1024") == 1


@pytest.mark.skipif(DEVICE != "cpu", reason="its heads are too narrow for a GPU")
def test_a_hand_off_moves_what_the_plan_says(tmp_path):
    model = write_model(tmp_path / "narrow")
    in_bfloat16 = plan(model, "--prompt-tokens", 2000)["transfer_bytes"]
    assert bytes_received(model, 2000) == 2 * in_bfloat16
    assert in_bfloat16 < 1.4 * NARROW.least_bytes(2000, element_bytes=2)
