"""What must survive the hand-off from prefill to decode, and what must be let go after it."""

import pytest

from harness import Cluster
from harness.answers import ask, measure, pages, random_prompt

SPLIT_TEXT = "猫 é雨🙂x"


@pytest.mark.parametrize("length", [15, 16, 17, 31, 32, 33, 63, 64, 65])
def test_prompt_near_a_page_boundary(cluster, combined, length):
    prompt = random_prompt(length)
    expected = ask(combined, prompt)
    with measure(cluster) as traffic:
        assert ask(cluster, prompt, cache_salt="cold") == expected
    traffic.assert_handed_off(pages(length))

    # Again, with all but the last page cached on decode.
    shared = prompt[: (pages(length) - 1) * 16]
    ask(cluster, [*shared, 256], cache_salt="warm")
    with measure(cluster) as traffic:
        assert ask(cluster, prompt, cache_salt="warm") == expected
    traffic.assert_handed_off(1)


def test_last_chunk_streams_by_layer_group(slow, slow_combined):
    # Its last chunk is large enough to be announced in four parts.
    prompt = random_prompt(990)
    flags = ("--chunk-tokens", 500, "--kv-pages", 100, "--local-prefill-tokens", 0)
    with Cluster(*flags, model=slow) as cluster, measure(cluster) as traffic:
        assert ask(cluster, prompt) == ask(slow_combined, prompt)
        assert cluster.worker("decode")["checksum_mismatches"] == 0
    traffic.assert_handed_off(pages(990))


@pytest.mark.parametrize("length", [64, 65])
def test_full_prefix_hit_lets_prefill_go(combined, length):
    prompt = random_prompt(length, seed=5)
    expected = ask(combined, prompt)
    with (
        Cluster("--local-prefill-tokens", 0, "--transfer-timeout", 60) as cluster,
        measure(cluster) as traffic,
    ):
        for _ in range(50):
            assert ask(cluster, prompt) == expected
            cluster.wait_clean(timeout=1)
    traffic.assert_handed_off(4 + 50 * (length - 64))


@pytest.mark.parametrize("max_tokens", [1, 8])
@pytest.mark.parametrize("streamed", [False, True])
def test_logprobs_cross_the_hand_off(cluster, combined, max_tokens, streamed):
    fields = {"logprobs": True, "top_logprobs": 5, "max_tokens": max_tokens, "temperature": 0}
    fields |= {"ignore_eos": True, "cache_salt": f"{max_tokens} {streamed}"}
    question = "the slow river runs."
    expected = combined.chat(question, **fields)
    with measure(cluster) as traffic:
        if streamed:
            body = {"messages": [{"role": "user", "content": question}], **fields}
            replies = list(cluster.stream("/v1/chat/completions", body))
        else:
            replies = [cluster.chat(question, **fields)]
    parts = [choice["logprobs"] for reply in replies for choice in reply["choices"]]
    entries = [entry for part in parts if part for entry in part["content"]]
    assert [len(entry["top_logprobs"]) for entry in entries] == [5] * max_tokens
    assert entries == expected["choices"][0]["logprobs"]["content"]
    traffic.assert_handed_off(pages(expected["usage"]["prompt_tokens"]))


@pytest.mark.parametrize(
    ("route", "body", "text_of"),
    [
        ("/v1/completions", {"prompt": "Say it:"}, lambda choice: choice["text"]),
        (
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": "Say it:"}]},
            lambda choice: (choice.get("delta") or choice.get("message") or {}).get("content"),
        ),
    ],
    ids=["completions", "chat"],
)
def test_character_that_starts_on_prefill_and_ends_on_decode(cluster, route, body, text_of):
    body = body | {"temperature": 0, "max_tokens": 30, "return_token_ids": True}
    with measure(cluster) as traffic:
        events = list(cluster.stream(route, body))
    pieces = [text_of(choice) or "" for event in events for choice in event["choices"]]
    whole = cluster.post(route, body).json()
    (choice,) = whole["choices"]
    assert "".join(pieces) == text_of(choice) == SPLIT_TEXT
    assert choice["token_ids"][:-1] == list(SPLIT_TEXT.encode())  # A byte at a time.
    assert choice["finish_reason"] == "stop"
    assert traffic.prefill["tokens_generated"] == 1
    traffic.assert_handed_off(pages(whole["usage"]["prompt_tokens"]))
