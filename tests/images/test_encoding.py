"""When the tower runs, what it takes, and what is refused."""

import pytest
import requests

from harness import Cluster, wait_until
from harness.answers import ask, ask_at_once
from harness.checkpoints import Tensor, read_tensors, write_tensors
from images.pictures import url_of
from images.support import COMBINED, IMAGE_ID, IMAGES, SPLIT, body_of, cases_of, image_counts
from models.support import baton, patched, plan

KIMI = IMAGES / "kimi"


def show(cluster, picture, first_token, **fields):
    """Prompts with different first tokens share no page."""
    prompt = [first_token, IMAGE_ID, 10]
    return ask(cluster, prompt, images=[url_of(picture)], max_tokens=2, **fields)


def test_a_picture_is_encoded_once_and_text_never():
    cases = cases_of("kimi")
    with Cluster(*SPLIT, "--chunk-tokens", 24, model=KIMI) as cluster:
        ask(cluster, **body_of(cases["text"]))
        assert image_counts(cluster, "prefill") == (0, 0)
        ask_at_once(cluster, [body_of(cases[name]) for name in ("text", "A", "text")])
        assert image_counts(cluster, "prefill") == (1, 0)
        reused = show(cluster, "A", 1)
        assert image_counts(cluster, "prefill") == (1, 1)
        # Or one tenant could time another's pictures.
        assert show(cluster, "A", 1, cache_salt="other") == reused
        assert image_counts(cluster, "prefill") == (2, 1)
        assert image_counts(cluster, "decode") == (0, 0)

        def counted():
            lines = requests.get(cluster.url + "/metrics", timeout=60).text.splitlines()
            samples = [line for line in lines if "_images_total{" in line and "prefill" in line]
            return sorted(float(line.split()[-1]) for line in samples) == [1, 2]

        wait_until(counted, "the metrics to show both counts")


def test_the_cache_forgets_the_least_recently_used():
    with Cluster(*COMBINED, "--image-cache-mib", 0, model=KIMI) as cluster:
        first = show(cluster, "B0", 0)
        for i in range(1, 9):
            show(cluster, "A", i)
            show(cluster, f"B{i}", i)
        assert image_counts(cluster, "decode") == (10, 7)
        assert baton("cache", "flush", "--router", cluster.grpc_address).returncode == 0
        assert show(cluster, "B0", 0) == first
        assert image_counts(cluster, "decode") == (11, 7)


def test_the_plan_counts_the_tower_and_its_cache(tmp_path):
    def sizes(model, mib):
        report = plan(model, "--image-cache-mib", mib)
        return report["weight_bytes"], report["working_bytes"]

    weights, working = sizes(KIMI, 8)
    assert sizes(KIMI, 40)[1] - working == pytest.approx(32 << 20, rel=0.001)
    text_only = sizes(patched(tmp_path / "model", "images/kimi", {"vision_config": None}), 8)
    tower = [t for name, t in read_tensors(KIMI).items() if not name.startswith("language_model.")]
    assert weights - text_only[0] == sum(len(tensor.data) for tensor in tower)
    assert working - text_only[1] > 8 << 20


def test_a_checkpoint_without_its_tower_serves_text(tmp_path):
    model = patched(tmp_path / "model", "images/minimax", {})
    write_tensors(model, {k: v for k, v in read_tensors(model).items() if "language_model." in k})
    cases = cases_of("minimax")
    with Cluster(*COMBINED, model=model) as cluster:
        assert len(ask(cluster, **body_of(cases["text"])).token_ids) == 20
        response = cluster.post("/v1/completions", body_of(cases["A"]))
        assert "no vision tower" in cluster.log()
    assert response.status_code == 400
    assert "image" in response.json()["error"]["message"]


def test_an_image_beyond_the_towers_positions(tmp_path):
    model = patched(
        tmp_path / "model", "images/gemma_moe", {"vision_config": {"position_embedding_size": 24}}
    )
    tensors = read_tensors(model)
    (name,) = (name for name in tensors if name.endswith("position_embedding_table"))
    tensors[name] = Tensor("BF16", [2, 24, 40], tensors[name].data[: 2 * 24 * 40 * 2])
    write_tensors(model, tensors)
    with Cluster(*SPLIT, model=model) as cluster:
        show(cluster, "A", 1)
        response = cluster.post("/v1/completions", body_of(cases_of("gemma_moe")["two"]))
    assert response.status_code == 400
    assert "has positions for 72 on a side" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "tower", "cause"),
    [
        ("kimi", {"hidden_act": "relu"}, 'vision_config.hidden_act is "relu"'),
        ("kimi", {"pos_emb_width": 9}, "only a square table"),
        ("kimi", {"patch_size": 7}, "patches of 6 pixels a side"),
        ("kimi", {"num_hidden_layers": 1}, "vision_tower.encoder.blocks.1."),
        ("kimi", {"num_attention_heads": 4}, "heads of size 10 cannot be rotated"),
        ("minimax", {"rope_mode": "2d"}, 'vision_config.rope_mode is "2d"'),
        ("minimax", {"rope_parameters": {"rope_type": "yarn"}}, 'rope_type is "yarn"'),
        ("gemma_dense", {"use_clipped_linears": False}, "down_proj.input_max has no place"),
        ("gemma_moe", {"use_clipped_linears": True}, "q_proj.input_min"),
    ],
)
def test_a_tower_that_would_answer_wrongly_is_refused(tmp_path, name, tower, cause):
    model = patched(tmp_path / "model", f"images/{name}", {"vision_config": tower})
    result = baton("up", "--model", model, "--device", "cpu", "--http-port", 0, "--grpc-port", 0)
    assert result.returncode == 1
    assert cause in result.stderr
