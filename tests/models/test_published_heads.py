"""Attention and indexers at their published sizes, which the GPU has tuned kernels for.

Run with BATON_TEST_DEVICE=cuda, in a Python that has PyTorch and transformers.
"""

import statistics

import pytest

from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure, pages, random_prompt
from models.full_size import CONFIGS
from models.support import merged, sparse_settings

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU (BATON_TEST_DEVICE=cuda)")

# The rest is narrow, so that transformers can run it in float32.
NARROW = {
    "vocab_size": 267,
    "max_position_embeddings": 8192,
    "hidden_size": 1024,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_nextn_predict_layers": 0,
}
LATENT = NARROW | {"first_k_dense_replace": 1, "moe_intermediate_size": 128, "n_routed_experts": 64}
BLOCKS = sparse_settings(sparse_attention_freq=[1, 0], sparse_disable_index_value=[1, 0])
MINIMAX = BLOCKS["text_config"] | NARROW | {"moe_layer_freq": [0, 1], "num_local_experts": 16}
SETTINGS = {
    "deepseek_v3": merged(CONFIGS["deepseek_v3"], LATENT),
    "deepseek_v32": merged(CONFIGS["deepseek_v32"], LATENT),
    "glm_moe_dsa": merged(CONFIGS["glm_moe_dsa"], LATENT | {"index_topk_pattern": "FS"}),
    "minimax_m3_vl": merged(CONFIGS["minimax_m3_vl"]["text_config"], MINIMAX),
}
ERROR_RATIO = 1.5
BODIES = [
    {"prompt": random_prompt(length), "max_tokens": 96, "temperature": 1, "seed": length}
    for length in (3001, 4500)
]


def serve(model, kv_dtype):
    pool = ("--kv-dtype", kv_dtype, "--kv-pages", 600, "--max-running", 4)
    with (
        Cluster(*pool, "--chunk-tokens", 1000, "--local-prefill-tokens", 0, model=model) as cluster,
        measure(cluster) as traffic,
    ):
        answers = ask_at_once(cluster, BODIES)
    traffic.assert_handed_off(sum(pages(len(body["prompt"])) for body in BODIES))
    # The tiny models' equality tests do not reach these kernels.
    drafts = ("--draft", "ngram", "--draft-budget", "fixed")
    with Cluster(*pool, *drafts, "--prefill", 0, "--chunk-tokens", 333, model=model) as cluster:
        assert [ask(cluster, **body) for body in BODIES] == answers
    return answers


def mean_distance(first, second):
    return statistics.mean(abs(a - b) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("kv_dtype", ["auto", "quantised"])
@pytest.mark.parametrize("name", SETTINGS)
def test_error_is_near_that_of_transformers(tmp_path, name, kv_dtype):
    torch = pytest.importorskip("torch")
    from reference import continuations, make_fixtures, sparse_models, yardsticks

    if kv_dtype == "quantised":
        kv_dtype = "nvfp4" if name == "minimax_m3_vl" else "fp8"
    torch.manual_seed(3)
    with torch.device("cuda"):
        model = sparse_models.make_model(name, merged(SETTINGS[name], {"model_type": None}))
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    make_fixtures.make_tokenizer().save_pretrained(tmp_path)
    answers = serve(tmp_path, kv_dtype)

    def logprobs(dtype, alter=None):
        model = continuations.load(tmp_path, dtype, device_map="cuda")
        if alter:
            alter(model)
        values = []
        for body, answer in zip(BODIES, answers, strict=True):
            rows = continuations.logprobs_along(model, body["prompt"], answer.token_ids)
            values += rows[range(len(rows)), answer.token_ids].tolist()
        return values

    def quantise(model):
        if kv_dtype != "auto":
            yardsticks.quantise_cache(model, kv_dtype)

    exact = logprobs(torch.float32)
    ours = mean_distance([value for answer in answers for value in answer.logprobs], exact)
    theirs = mean_distance(logprobs(torch.bfloat16, quantise), exact)
    dense = mean_distance(logprobs(torch.float32, yardsticks.select_everything), exact)
    print(f"{name} {kv_dtype}: mean error {ours:.4f}; transformers {theirs:.4f}; dense {dense:.4f}")
    assert ours <= ERROR_RATIO * theirs
    assert name == "deepseek_v3" or dense > ERROR_RATIO * theirs, "selection must matter"
