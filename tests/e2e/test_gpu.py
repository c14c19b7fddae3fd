"""What only a GPU can show. Run with BATON_TEST_DEVICE=cuda, in a Python that has PyTorch."""

import random

import pytest

from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure, pages, random_prompt

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU (BATON_TEST_DEVICE=cuda)")


def test_pages_move_from_gpu_to_gpu(combined, monkeypatch):
    monkeypatch.setenv("UCX_PROTO_INFO", "y")
    prompt = random_prompt(1000)
    with Cluster("--local-prefill-tokens", 0) as cluster:
        with measure(cluster) as traffic:
            assert ask(cluster, prompt) == ask(combined, prompt)
        assert all(worker["device"].startswith("cuda") for worker in cluster.workers())
    traffic.assert_handed_off(pages(1000))
    # UCX prints the protocol that it chose for each range of sizes.
    largest_reads = [line for line in cluster.log().splitlines() if "..inf" in line]
    assert any("zero-copy" in line and "cuda_ipc" in line for line in largest_reads)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        (
            "llama",
            {
                "head_dim": 64,
                "num_attention_heads": 9,
                "num_key_value_heads": 3,
                "attention_bias": True,
                "mlp_bias": True,
            },
        ),
        (
            "qwen2",
            {
                "head_dim": 128,
                "num_attention_heads": 7,
                "num_key_value_heads": 1,
                "tie_word_embeddings": True,
            },
        ),
        ("qwen3", {"head_dim": 256, "num_attention_heads": 2, "num_key_value_heads": 2}),
    ],
)
def test_trained_model_is_within_bfloat16_error(tmp_path, model_type, settings):
    torch = pytest.importorskip("torch")
    from reference import continuations, make_fixtures

    torch.manual_seed(2)
    rng = random.Random(2)
    tokenizer = make_fixtures.make_tokenizer()
    model = make_fixtures.make_model(model_type, hidden_size=144, intermediate_size=328, **settings)
    make_fixtures.train(model.cuda(), tokenizer, rng, steps=150)
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    texts = [
        " ".join(make_fixtures.sentence(rng) for _ in range(n)) for n in (*range(1, 20), 40, 90)
    ]
    bodies = [
        {"prompt": text, "max_tokens": 48, "temperature": 1, "seed": seed}
        for seed, text in enumerate(texts)
    ]
    with (
        Cluster("--local-prefill-tokens", 0, model=tmp_path) as cluster,
        measure(cluster) as traffic,
    ):
        answers = ask_at_once(
            cluster, [body | {"cache_salt": str(body["seed"])} for body in bodies]
        )
    traffic.assert_handed_off(sum(pages(len(text)) for text in texts))

    triples = [
        (tokenizer.encode(text), answer.token_ids, answer.logprobs)
        for text, answer in zip(texts, answers, strict=True)
    ]
    ours, theirs = continuations.rms_errors(tmp_path, triples, "cuda")
    print(f"{model_type}: RMS logprob error {ours:.4f}; transformers in bfloat16 {theirs:.4f}")
    assert ours <= continuations.ERROR_RATIO * theirs
