"""In float32, router, prefill and decode give transformers' answers for images."""

import json

import pytest

from e2e.test_reference import TOLERANCE, compare, on_cpu
from harness import Cluster
from harness.answers import ask, ask_at_once, measure
from harness.checkpoints import read_tensors, write_tensors
from images.pictures import encoded, url_of
from images.support import IMAGE_ID, IMAGES, MODELS, SPLIT, body_of, cases_of, read_lines
from models.support import patched

pytestmark = on_cpu

STEPS = 16


@pytest.fixture(scope="module", params=MODELS)
def served(request):
    with Cluster(*SPLIT, "--chunk-tokens", 32, model=IMAGES / request.param) as cluster:
        yield request.param, cluster


def test_logprobs_match_transformers(served):
    """For text, one picture, and two of different shapes, all in one batch."""
    name, cluster = served
    cases = cases_of(name).values()
    bodies = [body_of(case, max_tokens=STEPS, cache_salt=case["name"]) for case in cases]
    with measure(cluster) as traffic:
        answers = ask_at_once(cluster, bodies)
    for answer, case in zip(answers, cases, strict=True):
        assert compare(answer, case, TOLERANCE) == STEPS
    assert traffic.prefill["prompt_tokens_computed"] == sum(len(c["prompt_ids"]) for c in cases)
    assert traffic.decode["prompt_tokens_computed"] == 0 < traffic.decode["kv_bytes_received"]
    # Pixels that differ a little from the processor's would not have passed.
    errors = json.loads((IMAGES / name / "errors.json").read_text())
    assert errors["resized_otherwise"] > 20 * TOLERANCE


def test_every_api_makes_the_processors_prompt(served):
    name, cluster = served
    case = cases_of(name)["two"]
    by_ids = ask(cluster, **body_of(case, prompt=case["prompt_ids"], max_tokens=STEPS))
    assert compare(by_ids, case, TOLERANCE) == STEPS
    completion = cluster.complete(**body_of(case, temperature=0, max_tokens=STEPS))
    text = completion["choices"][0]["text"]

    def post(route, image_part):
        parts = [{"type": "text", "text": p} if p[1:] else image_part(p) for p in case["parts"]]
        body = {"messages": [{"role": "user", "content": parts}], "max_tokens": STEPS}
        response = cluster.post(route, body | {"temperature": 0})
        assert response.status_code == 200, response.text
        return response.json()

    def block(picture):
        source = {"type": "base64", "media_type": "image/png", "data": encoded(picture)}
        return {"type": "image", "source": source}

    chat = post(
        "/v1/chat/completions", lambda p: {"type": "image_url", "image_url": {"url": url_of(p)}}
    )
    assert chat["choices"][0]["message"]["content"] == text
    assert chat["usage"]["prompt_tokens"] == len(case["prompt_ids"])
    assert post("/v1/messages", block)["content"] == [{"type": "text", "text": text}]


def test_the_prefix_cache_tells_pictures_apart(served):
    """Scenario 15."""
    name, cluster = served
    cases = [cases_of(name)[picture] for picture in "ABA"]
    ids = cases[0]["prompt_ids"]
    assert ids == cases[1]["prompt_ids"]
    assert abs(cases[0]["top_logprobs"][0][0] - cases[1]["top_logprobs"][0][0]) > 4 * TOLERANCE
    answers = [ask(cluster, **body_of(c, max_tokens=STEPS, cache_salt="ABA")) for c in cases]
    for answer, case in zip(answers, cases, strict=True):
        assert compare(answer, case, TOLERANCE) == STEPS
    first, other, again = (answer.cached_tokens for answer in answers)
    assert first == 0
    assert other == ids.index(IMAGE_ID) // 16 * 16 > 0
    assert again >= ids.index(IMAGE_ID) + ids.count(IMAGE_ID)


def as_published(tmp_path, name, config, renamed):
    model = patched(tmp_path / "model", f"images/{name}", config)
    tensors = read_tensors(model)
    for old, new in renamed.items():
        assert any(old in key for key in tensors)
        tensors = {key.replace(old, new): tensor for key, tensor in tensors.items()}
    write_tensors(model, tensors)
    return model


def test_kimi_as_published(tmp_path):
    """With a placeholder that is far outside the vocabulary."""
    sizes = {
        "hidden_size": 40,
        "intermediate_size": 56,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    tower = {
        **dict.fromkeys([*sizes, "pos_emb_height", "pos_emb_width", "rope_parameters"]),
        **{"vt_" + key: value for key, value in sizes.items()},
        "init_pos_emb_height": 7,
        "init_pos_emb_width": 7,
        "projector_ln_eps": 0.05,
    }
    config = {
        **dict.fromkeys(["image_token_id", "projection_layer_norm_eps"]),
        "architectures": ["KimiK25ForConditionalGeneration"],
        "media_placeholder_token_id": 163605,
        "text_config": {"model_type": "kimi_k2"},
        "vision_config": tower,
    }
    renamed = {
        "encoder.patch_embed": "patch_embed",
        "model.mm_projector": "mm_projector",
        "model.blocks": "model.layers",
    }
    case = cases_of("kimi")["two"]
    prompt = [163605 if token == IMAGE_ID else token for token in case["prompt_ids"]]
    model = as_published(tmp_path, "kimi", config, renamed)
    with Cluster(*SPLIT, "--draft", "mtp", model=model) as cluster:
        answer = ask(cluster, **body_of(case, prompt=prompt, max_tokens=STEPS))
        scored = ask(cluster, **body_of(case, prompt=prompt, max_tokens=STEPS, echo=True))
    assert scored.logprobs[-STEPS:] == answer.logprobs
    assert compare(answer, case, TOLERANCE) == STEPS


def test_minimax_as_published(tmp_path):
    """Its config asks for RoPE along three axes, which transformers is made to apply here."""
    merging = {"spatial_merge_size": 2, "temporal_patch_size": 2}
    tower = {
        **dict.fromkeys([*merging, "rope_parameters"]),
        "rope_mode": "3d",
        "rope_theta": 1e4,
        "img_token_compression_config": merging,
    }
    model = as_published(
        tmp_path, "minimax", {"vision_config": tower}, {"block_sparse_moe.fc": "mlp.fc"}
    )
    (case,) = read_lines(model / "three_axes.jsonl")
    with Cluster(*SPLIT, model=model) as cluster:
        answer = ask(cluster, **body_of(case, max_tokens=STEPS))
    assert compare(answer, case, TOLERANCE) == STEPS
    with pytest.raises(AssertionError):
        compare(answer, cases_of("minimax")["two"], TOLERANCE)
