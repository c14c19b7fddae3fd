"""What only a GPU can show. Run with BATON_TEST_DEVICE=cuda, in a Python that has PyTorch."""

import os
import random
import signal
import subprocess

import pytest

from e2e.test_faults import assert_hands_off, in_transfer, wait_for_restart
from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure, pages, random_prompt

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU (BATON_TEST_DEVICE=cuda)")


@pytest.mark.parametrize(
    ("transport", "ucx_tls", "kind", "staged"),
    [
        ("ucx", "all", "cuda_ipc", False),
        ("ucx", "tcp,cuda_copy", "tcp", True),
        ("ucx", "sm,tcp", "shared_memory", True),  # As if UCX had been built without CUDA.
        ("nccl", "all", "nccl", False),
    ],
)
def test_pages_move_from_gpu_to_gpu(
    slow, slow_combined, monkeypatch, transport, ucx_tls, kind, staged
):
    monkeypatch.setenv("UCX_TLS", ucx_tls)
    bodies = [{"prompt": random_prompt(length)} for length in (5, 100, 1000, 2500)]
    flags = ("--transport", transport, "--kv-pages", 400, "--chunk-tokens", 1024)
    with Cluster(*flags, "--local-prefill-tokens", 0, model=slow) as cluster:
        with measure(cluster) as traffic:
            assert ask_at_once(cluster, bodies) == [ask(slow_combined, **body) for body in bodies]
        status = cluster.status()
    traffic.assert_handed_off(sum(pages(len(body["prompt"])) for body in bodies))
    assert all(worker["device"].startswith("cuda") for worker in status["workers"])
    assert [(link["kind"], link["staged"]) for link in status["links"]] == [(kind, staged)]
    assert ("cannot reach GPU memory" in cluster.log()) == (ucx_tls == "sm,tcp")


def gpu_mebibytes_used():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split()))


@pytest.mark.parametrize("transport", ["ucx", "nccl"])
def test_a_killed_prefill_worker_gives_its_memory_back(slow, slow_combined, transport):
    """It needs the GPU to itself: the pools have their default size, which fills it."""
    flags = ("--transport", transport, "--max-running", 4096, "--chunk-tokens", 4)
    with Cluster(*flags, "--local-prefill-tokens", 0, model=slow) as cluster:
        first = {worker["role"]: worker for worker in cluster.workers()}
        used = gpu_mebibytes_used()
        for kills in range(1, 6):
            prompt, pid = random_prompt(2000, kills), cluster.worker("prefill")["pid"]
            with in_transfer(cluster, prompt) as answer:
                os.kill(pid, signal.SIGKILL)
                assert answer.result() == ask(slow_combined, prompt)
            wait_for_restart(cluster, "prefill", pid)
            assert cluster.worker("decode")["local_fallbacks"] == kills
            assert cluster.worker("prefill")["pages_total"] == first["prefill"]["pages_total"]
        assert cluster.worker("decode")["pid"] == first["decode"]["pid"]
        assert_hands_off(cluster, slow_combined)
        pool = first["prefill"]["pages_total"] * first["prefill"]["page_bytes"] >> 20
        print(f"{transport}: pools of {pool} MiB; {used} MiB used, then {gpu_mebibytes_used()}")
        assert gpu_mebibytes_used() - used < 256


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


def test_by_default_a_short_prompt_stays_on_decode():
    server = Cluster("--kv-pages", 64)
    server.variables["BATON_LOCAL_PREFILL_TOKENS"] = ""
    with server:
        for length, local in ((127, 127), (128, 0)):
            with measure(server) as traffic:
                ask(server, random_prompt(length))
            assert traffic.decode["prompt_tokens_computed"] == local
            assert traffic.prefill["prompt_tokens_computed"] == length - local
