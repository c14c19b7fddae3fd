"""The official `anthropic` client against running Baton."""

import json
import re

import anthropic
import pytest
from api_support import ENDLESS, MESSAGES, anthropic_client
from scripted_model import ANSWER, CALLS, NOTE_LINES, PREAMBLE, REASONING

streamed_or_not = pytest.mark.parametrize("stream", [False, True])

TOOLS = [
    {"name": name, "description": "Does it.", "input_schema": {"type": "object"}}
    for name in ("weather", "note")
]
THINKING = {"type": "enabled", "budget_tokens": 1024}


def user(content):
    return [{"role": "user", "content": content}]


def create(cluster, messages, stream=False, extra=None, **fields):
    """A whole greedy message. The client itself puts a streamed one together."""
    request = {"model": "", "messages": messages, "max_tokens": 100} | fields
    request["extra_body"] = {"temperature": 0} | (extra or {})
    with anthropic_client(cluster) as client:
        if not stream:
            return client.messages.create(**request)
        with client.messages.stream(**request) as live:
            return live.get_final_message()


def calls_of(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_models(scripted):
    with anthropic_client(scripted) as client:
        (model,) = client.models.list()
        assert model.id == client.models.retrieve("org/scripted").id == "org/scripted"


@streamed_or_not
def test_a_message_equals_the_same_chat(cluster, stream):
    cached = {"cache_control": {"type": "ephemeral"}}
    system = [{"type": "text", "text": "Be brief."} | cached]
    messages = user([{"type": "text", "text": "a"}, {"type": "text", "text": "b"} | cached])
    sampling = {"temperature": 2, "top_k": 9, "top_p": 0.9, "seed": 3, "ignore_eos": True}
    message = create(cluster, messages, stream, sampling, system=system, metadata={"user_id": "u"})
    same = [{"role": "system", "content": "Be brief."}, *user("a\nb")]
    chat = cluster.chat("", messages=same, max_tokens=100, **sampling)

    assert [block.text for block in message.content] == [chat["choices"][0]["message"]["content"]]
    assert (message.role, message.model, message.stop_reason) == ("assistant", "tiny", "max_tokens")
    assert prompt_tokens(message.usage) == chat["usage"]["prompt_tokens"]
    assert message.usage.output_tokens == 100


@streamed_or_not
def test_stop_sequences(cluster, stream):
    def outcome(*stops):
        message = create(cluster, user("Say it:"), stream, stop_sequences=stops)
        return [block.text for block in message.content], message.stop_reason, message.stop_sequence

    assert outcome("never") == (["猫 é雨🙂x"], "end_turn", None)
    assert outcome("never", "雨🙂") == (["猫 é"], "stop_sequence", "雨🙂")
    assert outcome("猫") == ([], "stop_sequence", "猫")


def test_cache_usage_is_there_from_the_first_event(cluster):
    messages = user("A prompt that nothing has cached yet, and that fills pages.")
    cold = create(cluster, messages, max_tokens=1).usage
    assert cold.cache_read_input_tokens == 0
    start, *_, end, _ = cluster.stream(MESSAGES, {"messages": messages, "max_tokens": 1})
    for usage in (start["message"]["usage"], end["usage"]):
        assert usage["cache_read_input_tokens"] == (cold.input_tokens - 1) // 16 * 16
        assert usage["input_tokens"] == cold.input_tokens - usage["cache_read_input_tokens"]


@streamed_or_not
def test_thinking_and_tool_use_then_the_results(scripted, stream):
    messages, fields = user("Zürich or 東京?"), {"tools": TOOLS, "thinking": THINKING}
    message = create(scripted, messages, stream, **fields)
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text, calls_of(message)) == (REASONING, PREAMBLE, CALLS)
    assert thinking.signature
    assert first.id != second.id
    assert message.stop_reason == "tool_use"

    messages.append({"role": "assistant", "content": message.content})
    results = [(first, "18 C"), (second, [{"type": "text", "text": "21 C"}])]
    messages += user(
        [{"type": "tool_result", "tool_use_id": b.id, "content": c} for b, c in results]
    )
    answer = create(scripted, messages, stream, **fields)
    assert ([block.text for block in answer.content], answer.stop_reason) == ([ANSWER], "end_turn")
    with anthropic_client(scripted) as client:
        count = client.messages.count_tokens(model="org/scripted", messages=messages, **fields)
    assert count.input_tokens == prompt_tokens(answer.usage)


@streamed_or_not
def test_the_model_thinks_only_when_asked(scripted, stream):
    def first_block(**fields):
        return create(scripted, user("Where?"), stream, tools=TOOLS, **fields).content[0]

    assert first_block().text == first_block(thinking={"type": "disabled"}).text == PREAMBLE
    assert first_block(extra={"chat_template_kwargs": {"enable_thinking": True}}).type == "thinking"
    assert first_block(thinking={"type": "adaptive"}).thinking == REASONING
    assert first_block(thinking=THINKING | {"display": "omitted"}).thinking == ""


@streamed_or_not
def test_tool_choice(scripted, stream):
    def calls(**choice):
        return calls_of(create(scripted, user("Where?"), stream, tools=TOOLS, tool_choice=choice))

    assert calls(type="auto") == CALLS
    assert calls(type="auto", disable_parallel_tool_use=True) == CALLS[:1]
    assert calls(type="none") == []


@streamed_or_not
def test_a_long_call_and_one_that_is_cut_short(scripted, stream):
    whole = create(scripted, user("Write!"), stream, tools=TOOLS)
    assert calls_of(whole) == [("note", {"text": "".join(NOTE_LINES)})]
    cut = create(scripted, user("Write!"), stream, tools=TOOLS, max_tokens=11)
    assert (calls_of(cut), cut.stop_reason) == ([("note", {})], "max_tokens")


@streamed_or_not
def test_a_final_assistant_turn_is_a_prefill(scripted, stream):
    message = create(scripted, [*user("Well?"), {"role": "assistant", "content": "It is"}], stream)
    assert "It is" + message.content[0].text == ANSWER


def test_the_sequence_of_events(scripted):
    body = {"messages": user("Where?"), "max_tokens": 99, "tools": TOOLS, "thinking": THINKING}
    text = scripted.post(MESSAGES, body | {"stream": True}).content.decode()
    steps = []
    for event in text.removesuffix("\n\n").split("\n\n"):
        name, data = re.fullmatch(r"event: (\w+)\ndata: (.+)", event).groups()
        data = json.loads(data)
        assert data["type"] == name
        inner = data.get("content_block") or data.get("delta") or {}
        step = (name.removeprefix("content_block_"), data.get("index"), inner.get("type"))
        if step not in steps[-1:]:
            steps.append(step)

    def block(index, kind, *deltas):
        middle = [("delta", index, f"{delta}_delta") for delta in deltas]
        return [("start", index, kind), *middle, ("stop", index, None)]

    assert steps == [
        ("message_start", None, None),
        *block(0, "thinking", "thinking", "signature"),
        *block(1, "text", "text"),
        *block(2, "tool_use", "input_json"),
        *block(3, "tool_use", "input_json"),
        ("message_delta", None, None),
        ("message_stop", None, None),
    ]


@streamed_or_not
def test_errors_raise_the_clients_errors(cluster, stream):
    with pytest.raises(anthropic.NotFoundError) as unknown:
        create(cluster, user("hi"), stream, model="other")
    assert unknown.value.request_id
    assert unknown.value.body["error"]["type"] == "not_found_error"
    with pytest.raises(anthropic.APIStatusError) as late:
        create(
            cluster, user("hi"), stream, {"ignore_eos": True, "timeout": 0.5}, max_tokens=ENDLESS
        )
    assert late.value.body["error"]["type"] == "timeout_error"
    cluster.wait_clean()


CALL = {"type": "tool_use", "id": "1", "name": "note", "input": {}}
BAD_VALUES = {
    "max_tokens": [None, 0, 10**6],
    "messages": [None, [], [None], user(None), user(1), user([{}]), user([CALL])]
    + [user([{"type": "image", "source": {}}]), user([{"type": "tool_result"}])]
    + [[{"role": "tool", "content": "a"}], [{"role": "assistant", "content": ""}]]
    + [[*user("a"), {"role": "assistant", "content": [c]}] for c in (CALL, CALL | {"input": 1})],
    "system": [1, [{"type": "image"}]],
    "stop_sequences": ["a", [1], ["a"] * 65, ["a" * 1025]],
    "temperature": [-1],
    "thinking": [True, {}, {"type": "deep"}, THINKING | {"budget_tokens": 0}],
    "tools": [[{"name": "f"}], [{"type": "bash_20250124", "name": "bash"}], TOOLS * 257]
    + [[TOOLS[0] | {"strict": "yes"}]],
    "tool_choice": ["auto", {"type": "any"}, {"type": "tool", "name": "note"}],
    "output_config": [
        {"format": {"type": "json_schema", "schema": {"not": {}}}},
        {"effort": "some"},
    ],
    "mcp_servers": [[{}]],
}


def test_a_bad_field_is_a_400_that_names_it(scripted):
    for field, values in BAD_VALUES.items():
        for value in values:
            body = {"messages": user("hi"), "max_tokens": 1} | {field: value}
            response = scripted.post(MESSAGES, body)
            assert response.status_code == 400, f"{field} = {value!r:.80}"
            reply = response.json()
            assert reply["error"].pop("message").startswith(field)
            assert reply == {"type": "error", "error": {"type": "invalid_request_error"}}
