"""In float32, router, prefill and decode give transformers' answers, well beyond the window."""

import pytest

from e2e.test_reference import TOLERANCE, compare, on_cpu, read_cases
from gemma.support import DENSE, MODELS, MOE, SPLIT
from harness import FIXTURES, Cluster
from harness.answers import ask, measure
from harness.checkpoints import Tensor, read_tensors, write_tensors
from models.support import patched

pytestmark = on_cpu


def check(model, cases):
    steps = len(cases[0]["top_ids"])
    with (
        Cluster("--dtype", "float32", *SPLIT, "--chunk-tokens", 100, model=model) as cluster,
        measure(cluster) as traffic,
    ):
        agreed = [
            compare(ask(cluster, case["prompt_ids"], max_tokens=steps), case, TOLERANCE)
            for case in cases
        ]
    assert traffic.prefill["prompt_tokens_computed"] == sum(len(c["prompt_ids"]) for c in cases)
    assert traffic.decode["prompt_tokens_computed"] == 0
    assert sum(agreed) > 0.9 * steps * len(cases)


@pytest.mark.parametrize("name", MODELS)
def test_logprobs_match_transformers(name):
    check(FIXTURES / name, read_cases(FIXTURES / name / "expected.jsonl"))


def test_heads_in_the_published_spelling(tmp_path):
    heads = {"per_layer_config": None, "global_head_dim": 128, "num_global_key_value_heads": 1}
    model = patched(tmp_path / "model", MOE, heads)
    check(model, read_cases(model / "expected.jsonl")[2:4])


def test_unused_tensors_and_absent_settings(tmp_path):
    """Published checkpoints have an audio tower, and keys and values in their shared layers."""
    text = dict.fromkeys(["rope_parameters", "global_head_dim", "tie_word_embeddings"])
    text["per_layer_config"] = {"02": {"head_dim": 128}, "5": {"head_dim": 128}}
    text["layer_types"] = 2 * ["sliding_attention"] + ["full_attention"] + 3 * ["sliding_attention"]
    config = {"audio_config": {"hidden_size": 8}, "tie_word_embeddings": None, "text_config": text}
    model = patched(tmp_path / "model", DENSE, config)
    tensors = read_tensors(model)
    for part in ("k_proj", "v_proj", "k_norm"):
        name = "model.language_model.layers.{}.self_attn." + part + ".weight"
        tensors[name.format(4)] = tensors[name.format(0)]
    for name in ("model.audio_tower.output_proj.weight", "model.embed_audio.projection.weight"):
        tensors[name] = Tensor("F32", [2], bytes(8))
    write_tensors(model, tensors)
    check(model, read_cases(model / "expected.jsonl")[2:4])
