"""A few layers with the published heads of 256 and 512, windows, and assistants' heads.

Run with BATON_TEST_DEVICE=cuda, in a Python that has PyTorch and transformers.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure, random_prompt
from models.test_published_heads import ERROR_RATIO, mean_distance

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU (BATON_TEST_DEVICE=cuda)")

SLIDING, FULL = "sliding_attention", "full_attention"
COMMON = {
    "vocab_size": 4096,
    "max_position_embeddings": 8192,
    "head_dim": 256,
    "global_head_dim": 512,
    "intermediate_size": 512,
    "tie_word_embeddings": False,  # A wide random model would only repeat its last token.
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
}
HEADS = {
    "E2B": {"num_attention_heads": 8, "num_key_value_heads": 1, "sliding_window": 512},
    "26B": {
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 2,
        "sliding_window": 1024,
    },
}
REST = {
    "E2B": {
        "hidden_size": 1536,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 4096,
    },
    "26B": {
        "hidden_size": 2816,
        "enable_moe_block": True,
        "num_experts": 16,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
    },
}
BODIES = [
    {"prompt": random_prompt(length), "max_tokens": 96, "temperature": 1, "seed": length}
    for length in (2001, 3500)
]


def serve(model, assistant, kv_dtype):
    pool = ("--kv-dtype", kv_dtype, "--kv-pages", 2000, "--max-running", 2)

    def split():
        flags = (*pool, "--chunk-tokens", 1000, "--local-prefill-tokens", 0)
        with Cluster(*flags, model=model) as cluster, measure(cluster) as traffic:
            answers = ask_at_once(cluster, BODIES)
        assert traffic.decode["prompt_tokens_computed"] == 0
        return answers

    def drafting():
        flags = (*pool, "--prefill", 0, "--chunk-tokens", 333, "--draft-budget", "fixed")
        flags += ("--draft", assistant)
        with Cluster(*flags, model=model) as cluster, measure(cluster) as traffic:
            answers = [ask(cluster, **body) for body in BODIES]
        assert traffic.decode["drafts_accepted"] > 0
        return answers

    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda way: way(), [split, drafting])
    assert first == second
    return first


@pytest.mark.parametrize(("name", "kv_dtype"), [("E2B", "fp8"), ("26B", "auto")])
def test_error_is_near_that_of_transformers(tmp_path, name, kv_dtype):
    torch = pytest.importorskip("torch")
    from reference import continuations, make_fixtures, make_gemma_fixtures, yardsticks

    target, assistant = tmp_path / "target", tmp_path / "assistant"
    settings = COMMON | HEADS[name] | REST[name] | {"final_logit_softcapping": 30.0}
    clusters = {"use_ordered_embeddings": name == "E2B", "num_centroids": 64}
    torch.manual_seed(3)
    with torch.device("cuda"):
        make_gemma_fixtures.make_model(settings, False).bfloat16().save_pretrained(target)
        make_gemma_fixtures.make_assistant(
            COMMON | HEADS[name] | {"hidden_size": 256}, settings["hidden_size"], clusters
        ).bfloat16().save_pretrained(assistant)
    make_fixtures.make_tokenizer().save_pretrained(target)
    answers = serve(target, assistant, kv_dtype)

    def logprobs(dtype, quantised=False):
        model = continuations.load(target, dtype, device_map="cuda")
        if quantised:
            yardsticks.quantise_cache(model, kv_dtype)
        values = []
        for body, answer in zip(BODIES, answers, strict=True):
            rows = continuations.logprobs_along(model, body["prompt"], answer.token_ids)
            values += rows[range(len(rows)), answer.token_ids].tolist()
        return values

    exact = logprobs(torch.float32)
    ours = mean_distance([value for answer in answers for value in answer.logprobs], exact)
    theirs = mean_distance(logprobs(torch.bfloat16, kv_dtype != "auto"), exact)
    print(f"{name} {kv_dtype}: mean error {ours:.4f}; transformers {theirs:.4f}")
    assert ours <= ERROR_RATIO * theirs
