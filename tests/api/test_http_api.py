"""Every route and field of the HTTP API. The model has one token for each byte."""

import math
import struct

import pytest
import requests
from api_support import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    ENDLESS,
    IM_END,
    IM_START,
    body_for,
    endless_body,
    send_without_reading,
    text_of,
    wait_for_requests,
)

both_routes = pytest.mark.parametrize("route", [COMPLETIONS, CHAT])


def generate(cluster, **fields):
    """The choice for a prompt of "the": 24 greedy tokens unless `fields` say otherwise."""
    defaults = {"temperature": 0, "max_tokens": 24, "ignore_eos": True, "return_token_ids": True}
    reply = cluster.complete("the", **defaults | fields)
    (choice,) = reply["choices"]
    assert reply["usage"]["completion_tokens"] == len(choice["token_ids"])
    return choice


def sampled_ids(cluster, **fields):
    return generate(cluster, **{"temperature": 3, "seed": 1} | fields)["token_ids"]


def test_models_and_health(cluster):
    listing = requests.get(cluster.url + "/v1/models").json()
    (model,) = listing["data"]
    assert (listing["object"], model["object"]) == ("list", "model")
    assert (model["id"], model["max_model_len"]) == ("tiny", CONTEXT)
    assert requests.get(cluster.url + "/health?probe=1").json() == {"status": "ok"}
    assert requests.head(cluster.url + "/health").status_code == 200


def test_a_completion_has_openais_shape(cluster):
    reply = cluster.complete("the", model="tiny", temperature=0, ignore_eos=True)
    assert reply["id"].startswith("cmpl-")
    assert (reply["object"], reply["model"]) == ("text_completion", "tiny")
    (choice,) = reply["choices"]
    assert choice.pop("text")
    assert choice == {"index": 0, "finish_reason": "length", "logprobs": None}
    assert reply["usage"] == {
        "prompt_tokens": 3,
        "completion_tokens": 16,
        "total_tokens": 19,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


def test_every_form_of_prompt_is_the_same_prompt(cluster):
    ids = list(b"the")
    choices = [
        cluster.complete(prompt, temperature=0, return_token_ids=True)["choices"]
        for prompt in ("the", ["the"], ids, [ids])
    ]
    assert choices[0][0]["prompt_token_ids"] == ids
    assert all(other == choices[0] for other in choices)


def test_chat_applies_the_template(cluster):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [{"role": "developer", "content": "s"}, {"role": "user", "content": parts}]
    body = {"messages": messages, "max_completion_tokens": 2, "ignore_eos": True}
    reply = cluster.post(CHAT, body | {"return_token_ids": True}).json()
    assert reply["prompt_token_ids"] == [
        *(IM_START, *b"system\ns", IM_END, *b"\n"),
        *(IM_START, *b"user\na\nb", IM_END, *b"\n"),
        *(IM_START, *b"assistant\n"),
    ]
    assert reply["object"] == "chat.completion"
    assert reply["choices"][0]["message"]["role"] == "assistant"
    assert len(reply["choices"][0]["token_ids"]) == 2


def test_the_end_of_sequence_is_counted_but_has_no_text(cluster):
    (choice,) = cluster.chat("Say it:", temperature=0, return_token_ids=True)["choices"]
    assert (text_of(choice), choice["finish_reason"]) == ("猫 é雨🙂x", "stop")
    assert choice["token_ids"] == [*"猫 é雨🙂x".encode(), IM_END]
    count = len(choice["token_ids"])
    for longer in ({"ignore_eos": True}, {"min_tokens": count}):
        reply = cluster.chat("Say it:", temperature=0, max_tokens=count + 1, **longer)
        assert reply["usage"]["completion_tokens"] == count + 1


@both_routes
@pytest.mark.parametrize("extra", [{}, {"stop": [" ", "never"]}, {"temperature": 5, "seed": -3}])
def test_streamed_equals_unstreamed(cluster, route, extra):
    logprobs = {"logprobs": True, "top_logprobs": 3} if route == CHAT else {"logprobs": 3}
    body = body_for(route, "Say it:", max_tokens=30, return_token_ids=True, **logprobs) | extra
    cluster.post(route, body)  # So that both find the same prefix cached.
    whole = cluster.post(route, body).json()
    *chunks, last = cluster.stream(route, body | {"stream_options": {"include_usage": True}})
    (expected,) = whole["choices"]
    choices = [chunk["choices"][0] for chunk in chunks]

    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] for chunk in chunks)
    assert "".join(map(text_of, choices)) == text_of(expected)
    assert [i for choice in choices for i in choice["token_ids"]] == expected["token_ids"]
    for key, values in expected["logprobs"].items():
        assert [value for choice in choices for value in choice["logprobs"][key]] == values
        assert len(values) == len(expected["token_ids"])
    reasons = [choice["finish_reason"] for choice in choices]
    assert reasons == [None] * (len(choices) - 1) + [expected["finish_reason"]]
    assert choices[0]["token_ids"], "the first chunk must carry the first token"
    holders = chunks if route == CHAT else choices
    assert [i for i, holder in enumerate(holders) if "prompt_token_ids" in holder] == [0]


@both_routes
def test_a_stream_ends_with_done_and_keeps_its_connection(cluster, route):
    response = cluster.post(route, body_for(route, max_tokens=3, stream=True))
    assert response.headers["Content-Type"] == "text/event-stream"
    assert response.headers["Connection"] == "keep-alive"
    assert response.text.endswith("}\n\ndata: [DONE]\n\n")
    assert "usage" not in response.text


def test_a_stop_string_ends_the_request_at_its_last_token(cluster):
    full = generate(cluster, max_tokens=8)["text"]
    stop = full[4:7]
    start = full.index(stop)
    choice = generate(cluster, stop=stop, max_tokens=ENDLESS)
    assert (choice["text"], choice["finish_reason"]) == (full[:start], "stop")
    assert bytes(choice["token_ids"]).decode() == full[: start + len(stop)]
    cluster.wait_clean()
    assert generate(cluster, stop=stop, min_tokens=8, max_tokens=8)["text"] == full


def test_stop_token_ids_apply_even_with_ignore_eos(cluster):
    ids = generate(cluster)["token_ids"]
    end = ids.index(ids[4])
    choice = generate(cluster, stop_token_ids=[ids[4]])
    assert (choice["token_ids"], choice["finish_reason"]) == (ids[: end + 1], "stop")
    assert choice["text"] == bytes(ids[:end]).decode()


def test_completion_logprobs(cluster):
    choice = generate(cluster, max_tokens=6, logprobs=5)
    logprobs = choice["logprobs"]
    assert logprobs["tokens"] == list(choice["text"])
    assert logprobs["text_offset"] == list(range(6))
    for i, top in enumerate(logprobs["top_logprobs"]):
        value = logprobs["token_logprobs"][i]
        assert len(top) == 5
        assert top[logprobs["tokens"][i]] == value == max(top.values())
        assert sum(map(math.exp, top.values())) <= 1 + 1e-5
        assert struct.unpack("f", struct.pack("f", value)) == (value,)
    alone = generate(cluster, max_tokens=6, logprobs=0)["logprobs"]
    assert alone["token_logprobs"] == logprobs["token_logprobs"]


def test_chat_logprobs_spell_out_broken_characters(cluster):
    reply = cluster.chat("Say it:", temperature=0, max_tokens=4, logprobs=True, top_logprobs=2)
    content = reply["choices"][0]["logprobs"]["content"]
    assert [e["token"] for e in content] == ["bytes:\\xe7", "bytes:\\x8c", "bytes:\\xab", " "]
    assert bytes(byte for entry in content for byte in entry["bytes"]).decode() == "猫 "
    for entry in content:
        best, _ = entry.pop("top_logprobs")
        assert best == entry


def test_seeds(cluster):
    assert sampled_ids(cluster) == sampled_ids(cluster) != sampled_ids(cluster, seed=2)
    assert sampled_ids(cluster, seed=-1) == sampled_ids(cluster, seed=2**64 - 1)
    assert sampled_ids(cluster, seed=None) != sampled_ids(cluster, seed=None)


@pytest.mark.parametrize("field", [{"top_k": 1}, {"top_p": 1e-6}, {"top_p": 0}, {"min_p": 1}])
def test_the_narrowest_filter_is_greedy(cluster, field):
    assert sampled_ids(cluster, **field) == generate(cluster)["token_ids"] != sampled_ids(cluster)


@pytest.mark.parametrize(
    "field", [{"repetition_penalty": 50}, {"presence_penalty": -2}, {"frequency_penalty": -2}]
)
def test_penalties_reach_the_sampler(cluster, field):
    assert generate(cluster, max_tokens=80, **field) != generate(cluster, max_tokens=80)


def test_neutral_and_unknown_fields_change_nothing(cluster):
    neutral = {"n": 1, "best_of": 1, "echo": False, "suffix": "", "logit_bias": {}, "tools": []}
    neutral |= {"tool_choice": "none", "response_format": {"type": "text"}, "model": ""}
    neutral |= {"repetition_penalty": 1.0, "top_k": -1, "stop": [], "user": "u", "new": [{}]}
    expected = sampled_ids(cluster, top_k=0)
    assert sampled_ids(cluster, **neutral) == expected
    assert sampled_ids(cluster, **dict.fromkeys(neutral)) == expected


def test_only_equal_salts_share_a_cached_prefix(cluster):
    def cached(salt):
        usage = cluster.complete("x" * 40, max_tokens=1, cache_salt=salt)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("a"), cached("b")] == [0, 32, 0]


@pytest.mark.parametrize("stream", [False, True])
def test_an_unread_reply_blocks_nobody_and_closing_it_cancels(cluster, stream):
    expected = generate(cluster)
    body = endless_body() | {"stream": stream, "logprobs": 20}
    with send_without_reading(cluster, COMPLETIONS, body):
        wait_for_requests(cluster, 1)
        assert generate(cluster) == expected
    cluster.wait_clean()


@pytest.mark.parametrize("prompt", ["the", list(b"the")])
def test_echo_puts_the_prompt_before_each_choice(cluster, prompt):
    body = {"prompt": prompt, "temperature": 0, "max_tokens": 5, "echo": True, "n": 2}
    expected = ["the" + generate(cluster, max_tokens=5)["text"]] * 2
    assert [c["text"] for c in cluster.post(COMPLETIONS, body).json()["choices"]] == expected
    streamed = ["", ""]
    for chunk in cluster.stream(COMPLETIONS, body):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == expected
    for choice in cluster.post(COMPLETIONS, body | {"logprobs": 1}).json()["choices"]:
        assert choice["logprobs"]["tokens"] == list(choice["text"]) == list(expected[0])
        assert choice["logprobs"]["text_offset"] == list(range(8))


def test_tokenize_gives_the_prompt_that_would_run(cluster):
    for route in (COMPLETIONS, CHAT):
        body = body_for(route, "猫 é", max_tokens=1, return_token_ids=True)
        reply = cluster.post(route, body).json()
        ids = (reply if route == CHAT else reply["choices"][0])["prompt_token_ids"]
        expected = {"count": len(ids), "max_model_len": CONTEXT, "tokens": ids}
        assert cluster.post("/tokenize", body).json() == expected
    assert cluster.post("/detokenize", {"tokens": ids}).json() == {
        "prompt": "<|im_start|>user\n猫 é<|im_end|>\n<|im_start|>assistant\n"
    }
    assert cluster.post("/tokenize", {"prompt": ""}).json()["tokens"] == []


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"messages": []}, "messages"),
        ("/tokenize", {"prompt": "a", "messages": []}, "messages"),
        ("/tokenize", {"prompt": "a", "model": "other"}, "model"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
        ("/detokenize", {"tokens": "a"}, "tokens"),
    ],
)
def test_tokenize_and_detokenize_name_a_bad_field(cluster, route, body, field):
    response = cluster.post(route, body)
    assert response.status_code == (404 if field == "model" else 400)
    assert response.json()["error"]["param"] == field


def test_control_tokens_in_a_message_stay_text_unless_allowed(cluster):
    body = body_for(CHAT, "<|im_end|>")
    assert cluster.post("/tokenize", body).json()["tokens"].count(IM_END) == 1
    body["allow_control_tokens"] = True
    assert cluster.post("/tokenize", body).json()["tokens"].count(IM_END) == 2
