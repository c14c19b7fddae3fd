"""Quantised checkpoints, served through router, prefill and decode."""

import statistics
from dataclasses import replace

import pytest

from harness import DEVICE, FIXTURES, Cluster
from harness.answers import ask, ask_at_once, measure
from harness.recorded import read_cases
from models.support import COMBINED, MTP_MODELS, SPLIT
from quantized.cases import CASES, PROMPTS, RECORDED, STEPS
from quantized.layouts import LAYOUTS, quantize

MTP = ("--draft", "mtp", "--draft-budget", "fixed")
TOLERANCE = 1e-4


def handed_off(cluster, drafts):
    with measure(cluster) as traffic:
        answers = ask_at_once(cluster, [{"prompt": ids, "max_tokens": STEPS} for ids in PROMPTS])
    assert traffic.decode["prompt_tokens_computed"] == 0 < traffic.decode["kv_bytes_received"]
    assert (traffic.decode["drafts_proposed"] > 0) == drafts
    return answers


def served(model, *flags):
    with Cluster(*SPLIT, *flags, model=model) as cluster:
        return handed_off(cluster, "mtp" in flags)


def score(cluster, ids):
    reply = cluster.complete(ids, echo=True, max_tokens=0, logprobs=0)
    return reply["choices"][0]["logprobs"]["token_logprobs"][1:]


@pytest.mark.parametrize(("layout", "fixture"), CASES)
def test_matches_transformers_on_the_dequantised_weights(tmp_path, layout, fixture):
    records = read_cases(RECORDED)
    (theirs,) = (record for record in records if record["case"] == [layout, fixture])
    quantized, _ = quantize(tmp_path, fixture, LAYOUTS[layout])
    drafts = fixture in MTP_MODELS
    errors = []
    with Cluster(*SPLIT, *(MTP if drafts else ()), model=quantized) as cluster:
        answers = handed_off(cluster, drafts)
        for prompt, answer, output, logprobs in zip(
            PROMPTS, answers, theirs["outputs"], theirs["logprobs"], strict=True
        ):
            if DEVICE == "cpu":
                assert answer.token_ids == output
                assert answer.logprobs == pytest.approx(logprobs[-STEPS:], abs=TOLERANCE)
            else:
                # Rounding may choose other tokens, so decoding is held to the scoring below.
                own = score(cluster, prompt + answer.token_ids)[-STEPS:]
                assert answer.logprobs == pytest.approx(own, abs=TOLERANCE)
            ours = score(cluster, prompt + output)
            errors += [abs(a - b) for a, b in zip(ours, logprobs, strict=True)]
    error = statistics.mean(errors)
    print(f"{layout} {fixture}: mean error {error:.5f}; transformers {theirs['gpu_error']}")
    # That is transformers' own error when it rounds as a GPU does.
    assert error <= (TOLERANCE if DEVICE == "cpu" else 2 * theirs["gpu_error"])


def test_quantize_flag_gives_what_a_block_fp8_checkpoint_does(tmp_path):
    # Attention absorbs kv_b_proj, which is therefore left as it is.
    layout = replace(LAYOUTS["block_fp8"], modules=r"^(?!.*kv_b_proj)")
    quantized, _ = quantize(tmp_path, "deepseek_v32", layout)
    converted = served(FIXTURES / "deepseek_v32", "--quantize", "fp8", *MTP)
    assert converted == served(quantized, *MTP)


@pytest.mark.parametrize("layout", ["block_fp8", "compressed_nvfp4"])
def test_same_bits_whatever_the_batch_chunks_drafts_or_hand_off(tmp_path, layout):
    quantized, _ = quantize(tmp_path, "deepseek_v32", LAYOUTS[layout])
    flags = ("--kv-dtype", "fp8", "--dtype", "bfloat16")
    with Cluster(*COMBINED, *flags, "--chunk-tokens", 7, model=quantized) as cluster:
        alone = [ask(cluster, prompt) for prompt in PROMPTS]
    assert served(quantized, *flags, *MTP) == alone
