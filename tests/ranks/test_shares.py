"""A worker of one, two or four ranks gives transformers' answers, and drafts as PyTorch does."""

import statistics

import numpy as np
import pytest

from e2e.test_reference import TOLERANCE, compare, on_cpu, read_cases
from gemma.support import ask_counting, assistant_of
from harness import DEVICE, FIXTURES, Cluster
from harness.answers import ask, ask_at_once, measure
from harness.checkpoints import Tensor, read_tensors, write_tensors
from images.support import IMAGES, body_of, cases_of, read_lines
from models.support import COMBINED, patched
from models.test_handing_off import accepted_with_one_draft
from quantized.cases import PROMPTS
from quantized.layouts import LAYOUTS, bf16, quantize
from quantized.test_formats import score
from ranks.models import divisible, with_drafter

ONE_DRAFT = ("--draft-budget", "fixed", "--draft-tokens", 1)


def group(model, ranks, *flags):
    pool = ("--kv-pages", 200, "--max-running", 16, "--threads", 1)
    return Cluster("--prefill", 0, "--decode-tp", ranks, *pool, *flags, model=model)


def assert_matches_transformers(cluster, folder):
    cases = read_cases(folder / "expected.jsonl")
    steps = len(cases[0]["top_ids"])
    answers = ask_at_once(
        cluster, [{"prompt": c["prompt_ids"], "max_tokens": steps} for c in cases]
    )
    agreed = [compare(answer, case, TOLERANCE) for answer, case in zip(answers, cases, strict=True)]
    assert sum(agreed) > 0.9 * steps * len(cases)


def assert_drafts_as_pytorch(cluster, case, **body):
    with measure(cluster) as traffic:
        answer = ask(cluster, **body, max_tokens=len(case["output"]), cache_salt="drafts")
    assert answer.token_ids == case["output"]
    assert traffic.decode["drafts_accepted"] == accepted_with_one_draft(case) > 0


@on_cpu
@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("kind", ["grouped", "latent-sparse", "block-sparse"])
def test_each_kind_of_attention(tmp_path, kind, ranks):
    model, draft = with_drafter(kind, tmp_path)
    with group(model, ranks, "--draft", draft, *ONE_DRAFT) as cluster:
        assert_matches_transformers(cluster, model)
        if draft == "mtp":
            case = read_cases(model / "drafts.jsonl")[0]
            assert_drafts_as_pytorch(cluster, case, prompt=case["prompt_ids"])


@on_cpu
def test_gate_and_up_in_one_tensor(tmp_path):
    model = divisible("qwen3", tmp_path)
    tensors = read_tensors(model)
    for name in [name for name in tensors if "gate_proj" in name]:
        gate, up = tensors.pop(name), tensors.pop(name.replace("gate_proj", "up_proj"))
        fused = Tensor(gate.dtype, [2 * gate.shape[0], gate.shape[1]], gate.data + up.data)
        tensors[name.replace("gate_proj", "gate_up_proj")] = fused
    write_tensors(model, tensors)
    with group(model, 2) as cluster:
        assert_matches_transformers(cluster, model)


def assert_assistant_drafts_as_transformers(cluster):
    case = read_cases(FIXTURES / "gemma4_dense_assistant" / "drafts.jsonl")[0]
    body = {"prompt": case["prompt_ids"], "max_tokens": len(case["output"])}
    answer, accepted = ask_counting(cluster, **body, cache_salt="drafts")
    assert (answer.token_ids, accepted) == (case["output"], case["accepted"])


@on_cpu
def test_gemma_with_its_assistant():
    model = FIXTURES / "gemma4_dense"
    with group(model, 2, *assistant_of("gemma4_dense")) as cluster:
        assert_matches_transformers(cluster, model)
        assert_assistant_drafts_as_transformers(cluster)


@on_cpu
def test_kimi_with_an_image_and_a_latent_eagle3_head(tmp_path):
    model, draft = (divisible(f"images/{name}", tmp_path) for name in ("kimi", "kimi_eagle3"))
    (drafts,) = (c for c in read_lines(IMAGES / "kimi/drafts.jsonl") if c["drafter"] == "eagle3")
    case = cases_of("kimi")["A"]
    with group(model, 4, "--draft", draft, *ONE_DRAFT) as cluster:
        assert compare(ask(cluster, **body_of(case, max_tokens=16)), case, TOLERANCE) == 16
        assert_drafts_as_pytorch(cluster, drafts, **body_of(case))


def with_wide_mlps(parent):
    """Five blocks of 128 wide, like a real model's: each rank gets whole blocks of scales."""
    model = patched(parent / "wide", "qwen3", {"intermediate_size": 640})
    tensors = read_tensors(model)
    rng = np.random.default_rng(1)
    for name in [name for name in tensors if ".mlp." in name]:
        # Neighbouring blocks differ in size, so that taking another's scale shows.
        values = rng.normal(0, 0.03, (640, 72)) * rng.uniform(0.3, 2, (5, 1)).repeat(128, 0)
        tensors[name] = bf16(values.T if "down_proj" in name else values)
    write_tensors(model, tensors)
    return model


@pytest.mark.parametrize(
    ("layout", "fixture", "flags"),
    [
        ("block_fp8", None, ()),
        ("compressed_nvfp4", None, ()),
        # These are so narrow that ranks cut through blocks.
        ("small_blocks", "deepseek_v32", ()),
        ("channel_fp8", "minimax_m3_vl", ()),
        ("int4", "deepseek_v3", ("--dp-attention", "decode")),
    ],
)
def test_quantised_weights(tmp_path, layout, fixture, flags):
    model = divisible(fixture, tmp_path) if fixture else with_wide_mlps(tmp_path)
    quantized, dequantized = quantize(tmp_path, model, LAYOUTS[layout])
    with group(quantized, 4, *flags) as cluster:
        answers = ask_at_once(cluster, [{"prompt": p, "max_tokens": 10} for p in PROMPTS])
    errors = []
    with Cluster(*COMBINED, model=dequantized) as cluster:
        for prompt, answer in zip(PROMPTS, answers, strict=True):
            expected = score(cluster, prompt + answer.token_ids)[len(prompt) - 1 :]
            errors += [abs(a - b) for a, b in zip(answer.logprobs, expected, strict=True)]
    if DEVICE == "cpu":
        assert max(errors) < 1e-4
    else:
        assert statistics.median(errors) < (0.15 if "fp8" in layout else 0.05)
