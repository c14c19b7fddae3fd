"""The official `openai` client against running Baton."""

import json

import openai
import pytest
from api_support import ENDLESS, openai_client
from scripted_model import ANSWER, CALLS, NOTE_LINES, PREAMBLE, REASONING

from harness import Cluster

# The client says so of completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")
streamed_or_not = pytest.mark.parametrize("stream", [False, True])

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("weather", "note")
]


def user(text):
    return [{"role": "user", "content": text}]


def chat(cluster, messages, stream=False, **fields):
    """A whole completion. The client itself puts a streamed one together."""
    request = {"model": "", "messages": messages, "temperature": 0} | fields
    with openai_client(cluster) as client:
        if not stream:
            return client.chat.completions.create(**request)
        with client.chat.completions.stream(
            **request, stream_options={"include_usage": True}
        ) as live:
            return live.until_done().current_completion_snapshot


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


def prompt_of(cluster, messages, **fields):
    reply = chat(cluster, messages, extra_body={"return_token_ids": True}, **fields)
    return cluster.post("/detokenize", {"tokens": reply.prompt_token_ids}).json()["prompt"]


def test_models(scripted):
    with openai_client(scripted) as client:
        assert list(client.models.list()) == [client.models.retrieve("org/scripted")]
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("org/other")


def test_completions(cluster):
    request = {"model": "tiny", "prompt": "the", "temperature": 0, "max_tokens": 5, "logprobs": 2}
    with openai_client(cluster) as client:
        reply = client.completions.create(**request)
    (choice,) = reply.choices
    assert choice.text == "".join(choice.logprobs.tokens)
    assert [len(top) for top in choice.logprobs.top_logprobs] == [2] * 5
    assert reply.id == "cmpl-" + reply._request_id


@streamed_or_not
def test_chat(cluster, stream):
    reply = chat(cluster, user("Say it:"), stream, logprobs=True)
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "猫 é雨🙂x")
    assert not choice.message.model_extra, "a model that does not reason has no reasoning"
    assert len(choice.logprobs.content) == reply.usage.completion_tokens == 15


@pytest.fixture(scope="module")
def combined(cluster):
    with Cluster("--prefill", 0, "--kv-pages", 64, model=cluster.model) as running:
        yield running


@streamed_or_not
@pytest.mark.parametrize("temperature", [0, 0.8])
def test_four_choices_equal_four_requests(cluster, combined, stream, temperature):
    messages = user("the quick brown fox jumps over the")
    fields = {"max_tokens": 32, "temperature": temperature}
    reply = chat(cluster, messages, stream, n=4, seed=5, **fields)
    alone = [chat(combined, messages, seed=5 + i, **fields) for i in range(4)]

    def outcome(choice):
        return choice.message.role, choice.message.content, choice.finish_reason

    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
    assert [outcome(c) for c in reply.choices] == [outcome(one.choices[0]) for one in alone]
    assert (len({outcome(c) for c in reply.choices}) > 1) == (temperature > 0)
    assert reply.usage.prompt_tokens == alone[0].usage.prompt_tokens
    assert reply.usage.completion_tokens == sum(one.usage.completion_tokens for one in alone)
    cluster.wait_clean()


def test_logit_bias_forces_and_forbids(cluster):
    def text(bias):
        return chat(cluster, user("hi"), max_tokens=6, logit_bias=bias).choices[0].message.content

    assert text({str(ord("Z")): 100}) == "ZZZZZZ"
    usual = text({})[0]
    assert usual not in text({str(ord(usual)): -100})


@streamed_or_not
def test_a_timeout_ends_the_request(cluster, stream):
    extra = {"ignore_eos": True, "timeout": 0.5, "priority": -1}
    with pytest.raises(openai.APIError, match="timeout|deadline") as failure:
        chat(cluster, user("hi"), stream, max_tokens=ENDLESS, extra_body=extra)
    assert stream or failure.value.status_code == 504
    cluster.wait_clean()


@streamed_or_not
def test_reasoning_and_parallel_calls_then_their_results(scripted, stream):
    messages = user("Zürich or 東京?")
    (choice,) = chat(scripted, messages, stream, tools=TOOLS).choices
    message = choice.message
    assert message.reasoning == message.reasoning_content == REASONING
    assert (message.content, calls_of(message)) == (PREAMBLE, CALLS)
    assert choice.finish_reason == "tool_calls"

    messages.append(message.model_dump(exclude_none=True) | {"content": None})
    for call, result in zip(message.tool_calls, ("18 C", "21 C"), strict=True):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    (choice,) = chat(scripted, messages, stream, tools=TOOLS).choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")
    assert not choice.message.tool_calls
    prompt = prompt_of(scripted, messages, tools=TOOLS)
    assert json.dumps(TOOLS[0]) in prompt
    assert f'<think>{REASONING}</think><tool_call>weather{{"city": "Zürich"}}' in prompt
    assert "tool\n18 C<|im_end|>\n<|im_start|>tool\n21 C" in prompt


@streamed_or_not
def test_each_call_of_each_choice_has_its_own_id(scripted, stream):
    choices = chat(scripted, user("Where?"), stream, tools=TOOLS, n=3).choices
    assert [calls_of(choice.message) for choice in choices] == [CALLS] * 3
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 6


@streamed_or_not
def test_without_parallel_calls_the_first_ends_the_output(scripted, stream):
    both = chat(scripted, user("Where?"), tools=TOOLS)
    one = chat(scripted, user("Where?"), stream, tools=TOOLS, parallel_tool_calls=False)
    assert calls_of(one.choices[0].message) == CALLS[:1]
    assert one.choices[0].finish_reason == "tool_calls"
    assert one.usage.completion_tokens < both.usage.completion_tokens
    scripted.wait_clean()


def test_tool_choice_none_hides_the_tools_and_parses_no_call(scripted):
    fields = {"tools": TOOLS, "tool_choice": "none"}
    assert prompt_of(scripted, user("Where?"), **fields) == prompt_of(scripted, user("Where?"))
    (choice,) = chat(scripted, user("Where?"), **fields).choices
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "stop")
    assert "Zürich" in choice.message.content


@streamed_or_not
def test_a_long_call_and_one_that_is_cut_short(scripted, stream):
    (choice,) = chat(scripted, user("Write!"), stream, tools=TOOLS).choices
    assert calls_of(choice.message) == [("note", {"text": "".join(NOTE_LINES)})]
    assert choice.message.content is None or (stream and not choice.message.content)
    for fields, reason in (({"max_tokens": 11}, "length"), ({"stop": "Line 10"}, "stop")):
        (cut,) = chat(scripted, user("Write!"), stream, tools=TOOLS, **fields).choices
        assert cut.finish_reason == reason
        with pytest.raises(json.JSONDecodeError):
            calls_of(cut.message)


def test_ways_to_do_without_reasoning(scripted):
    def message(**extra):
        return chat(scripted, user("Where?"), tools=TOOLS, extra_body=extra).choices[0].message

    for quiet in (
        message(chat_template_kwargs={"enable_thinking": False}),
        message(reasoning_effort="none"),
        message(include_reasoning=False),
    ):
        assert (quiet.model_extra, quiet.content, calls_of(quiet)) == ({}, PREAMBLE, CALLS)
    assert f"<think>\n{REASONING}\n</think>" in message(separate_reasoning=False).content


def test_an_effort_needs_a_template_that_reads_it(cluster, scripted):
    assert "Effort: low" in prompt_of(scripted, user("Where?"), reasoning_effort="low")
    assert chat(cluster, user("hi"), max_tokens=1, reasoning_effort="medium").choices
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(cluster, user("hi"), reasoning_effort="low")
    assert refusal.value.param == "reasoning_effort"


def test_the_final_message_can_be_continued(scripted):
    messages = [*user("Well?"), {"role": "assistant", "content": "It is"}]
    extra = {"continue_final_message": True, "add_generation_prompt": False}
    assert "It is" + chat(scripted, messages, extra_body=extra).choices[0].message.content == ANSWER


@streamed_or_not
def test_refusals_raise_the_clients_errors(cluster, stream):
    with pytest.raises(openai.NotFoundError) as unknown:
        chat(cluster, user("hi"), stream, model="other")
    assert unknown.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(cluster, user("hi"), stream, tool_choice="required")
    assert refusal.value.param == "tool_choice"
