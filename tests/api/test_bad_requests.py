"""Bad requests get an error that names the cause, and harm no other request."""

import json

import pytest
import requests
from api_support import CHAT, COMPLETIONS, CONTEXT, body_for, endless_body, wait_for_requests


def tool(**fields):
    return {"type": "function", "function": {"name": "f"} | fields}


BAD_VALUES = {
    "model": [5],
    "max_tokens": [0, -1, 1.5, "8", True, 2**31, CONTEXT],
    "min_tokens": [-1, 9],
    "temperature": [-1, 101, 1e300, "hot"],
    "top_k": [-2, 0.5],
    "top_p": [-0.1, 1.1],
    "min_p": [2],
    "repetition_penalty": [0],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "seed": [2**64, 0.5, "1"],
    "stop": [1, [1], [None], ["a"] * 65, "a" * 1025],
    "stop_token_ids": [1, ["a"], [-1], [267], list(range(65))],
    "ignore_eos": [1],
    "stream": ["true"],
    "stream_options": [True, {"include_usage": 1}],
    "return_token_ids": ["yes"],
    "cache_salt": [1, "a" * 1025],
    "n": [0, 129, "1"],
    "priority": [0.5],
    "timeout": [-1, 1e9, "1"],
    "best_of": [2],
    "echo": ["yes"],
    "suffix": ["end"],
    "logit_bias": [[], {"1": 101}, {"1": None}, {"a": 1}, {"1.5": 1}, {"267": 1}, {"-1": 1}]
    + [dict.fromkeys(range(301), 1)],
    # The model's template has no way to show even a good tool.
    "tools": [{}, [None], [{"type": "custom"}], [tool()], [tool(name="")], [tool(strict=True)]]
    + [[tool(parameters=[])], [tool()] * 513, [tool(description="a" * 2**20)]],
    "tool_choice": ["required", {"type": "function", "function": {"name": "f"}}],
    "reasoning_effort": ["high", "hard", 1],
    "guided_json": [{"type": "object"}],
    "guided_regex": ["a+"],
    "structured_outputs": [{"choice": ["a"]}],
    "prompt_logprobs": [0],
    "use_beam_search": [True],
    "truncate_prompt_tokens": [2],
    "skip_special_tokens": [False],
    "response_format": ["json", {"type": "regex"}, {"type": "json_schema"}]
    + [{"type": "json_object", "schema": {"type": "array"}}],
}
BAD_FOR_ROUTE = {
    COMPLETIONS: {
        "prompt": [None, "", [], [""], [[]], 5, {}, ["a", "b"], [[1], [2]], [1, "a"], [1, None]]
        + [[-1], [267], [2**40], [1.5], "a " * (CONTEXT // 2), [1] * CONTEXT],
        "logprobs": [21, -1, True],
    },
    CHAT: {
        "messages": [None, [], "hi", ["hi"], [None], [{}], [{"role": "user"}]]
        + [[{"role": role, "content": "a"}] for role in ("", "wizard", "tool", 1)]
        + [[{"role": "user", "content": content}] for content in (1, ["a"], [{"type": "text"}])]
        + [[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]]
        + [[{"role": "assistant", "tool_calls": [{"id": "1"}]}]]
        + [[{"role": "assistant", "tool_calls": [tool(arguments=text)]}] for text in ("{", "[]")],
        "echo": [True],
        "continue_final_message": [True],
        "add_generation_prompt": [False],
        "chat_template": ["{{ 1 }}"],
        "max_completion_tokens": [0],
        "logprobs": [1],
        "top_logprobs": [21, 2],
        "chat_template_kwargs": ["a", []],
    },
}


@pytest.fixture(autouse=True)
def bystander(cluster):
    """A stream that runs throughout each test, and must equal an undisturbed one."""
    body = endless_body() | {"temperature": 1, "seed": 7, "return_token_ids": True}
    expected = cluster.post(COMPLETIONS, body | {"max_tokens": 200}).json()["choices"][0]
    events = cluster.stream(COMPLETIONS, body)
    ids = next(events)["choices"][0]["token_ids"]
    yield
    wait_for_requests(cluster, 1)
    while len(ids) < 200:
        ids += next(events)["choices"][0]["token_ids"]
    assert ids[:200] == expected["token_ids"]
    events.close()
    cluster.wait_clean()


def error_of(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["type"] == "invalid_request_error"
    return error


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
def test_a_bad_field_is_a_400_that_names_it(cluster, route, stream):
    for field, values in (BAD_VALUES | BAD_FOR_ROUTE[route]).items():
        for value in values:
            body = body_for(route, max_tokens=8, stream=stream) | {field: value}
            response = cluster.post(route, body)
            assert response.status_code == 400, f"{field} = {value!r:.80}"
            error = error_of(response)
            assert error["message"].startswith(field)
            assert error["param"].startswith(field)


def test_broken_json(cluster):
    bodies = [b"", b"{", b'{"prompt": "a",}', b"[]", b"null", b"prompt=a", b"[" * 100_000]
    bodies += [b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}']
    bodies += [b'{"prompt": "a", "top_p": %s}' % n for n in (b"NaN", b"Infinity", b"1e999")]
    bodies += [json.dumps(dict.fromkeys(range(2000))).encode()]
    for body in bodies:
        response = requests.post(cluster.url + COMPLETIONS, data=body)
        assert "JSON" in error_of(response)["message"], body[:80]


def test_too_long_gives_the_numbers(cluster):
    error = error_of(cluster.post(COMPLETIONS, {"prompt": "abc", "max_tokens": CONTEXT - 2}))
    assert error["code"] == "context_length_exceeded"
    assert f"3 prompt tokens and {CONTEXT - 2} output tokens" in error["message"]
    assert f"length of {CONTEXT} tokens" in error["message"]


def test_wrong_model_route_method_and_size(cluster):
    error = error_of(cluster.post(CHAT, body_for(CHAT, model="猫" * 1000)), 404)
    assert "'tiny'" in error["message"]
    assert len(error["message"]) < 200
    assert "/v2/chat" in error_of(cluster.post("/v2/chat", {}), 404)["message"]
    response = requests.get(cluster.url + COMPLETIONS)
    error_of(response, 405)
    assert response.headers["Allow"] == "POST"
    error_of(cluster.post(COMPLETIONS, {"prompt": "a" * (16 << 20)}), 413)
    error_of(requests.get(cluster.url + "/health", headers={"Big": "a" * 40_000}), 431)
