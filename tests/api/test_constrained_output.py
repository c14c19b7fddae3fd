"""Whatever a model would say, constrained output fits its schema."""

import json
from pathlib import Path

import pydantic
import pytest
import requests
from api_support import (
    CHAT,
    COMPLETIONS,
    IM_START,
    anthropic_client,
    body_for,
    copy_model,
    openai_client,
)
from jsonschema import Draft202012Validator
from schemas import OK, REFUSED, SCHEMAS, TEXT, of_type, record
from scripted_model import CALLS, PREAMBLE, REASONING

from harness import Cluster, wait_until
from harness.environment import free_port
from harness.fleet import Fleet

FAMILIES = Path(__file__).parents[1] / "text" / "families"
CALLERS = ["deepseek_v3", "deepseek_v31", "dsml", "glm", "hermes", "llama3", "minimax_m3"]
CALLERS += ["qwen_coder", "kimi", "gemma4"]
# So hot that the model is all but ignored: a walk through the grammar, nudged towards its ends.
WANDER = {"temperature": 100, "top_k": 0, "top_p": 1, "seed": 1, "max_tokens": 700}
WANDER |= {"logit_bias": {ord(c): 100 for c in '"]},</\\'} | {ord(c): -100 for c in " \n\t"}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def tool(name, schema, **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **fields}}


def validate(text, schema):
    checker = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_random_walk_fits_the_schema(cluster, name):
    reply = cluster.complete("a", n=12, response_format=schema_format(SCHEMAS[name]), **WANDER)
    texts = [c["text"] for c in reply["choices"] if c["finish_reason"] == "stop"]
    assert len(set(texts)) >= 6
    for text in texts:
        validate(text, SCHEMAS[name])


def test_a_pattern_with_one_anchor_leaves_the_other_end_free(cluster):
    format = schema_format(SCHEMAS["anchors"])
    choices = cluster.complete("a", n=12, response_format=format, **WANDER)["choices"]
    assert any(json.loads(choice["text"])["a"] != "http:" for choice in choices)


def test_an_old_style_tuple(cluster):
    schema = of_type("array", items=[{"const": 1}, {"const": "a"}], additionalItems=False)
    reply = cluster.complete("a", response_format=schema_format(schema), **WANDER)
    assert json.loads(reply["choices"][0]["text"]) == [1, "a"]


def test_json_object(cluster):
    reply = cluster.chat("a", n=8, response_format={"type": "json_object"}, **WANDER)
    objects = [json.loads(c["message"]["content"]) for c in reply["choices"]]
    assert all(isinstance(value, dict) for value in objects)
    assert any(objects)


def test_logprobs_are_the_models_own(cluster):
    fields = {"temperature": 0, "logprobs": 3, "max_tokens": 1}
    free, held = (
        cluster.complete("the", **fields, **more)["choices"][0]["logprobs"]
        for more in ({}, {"response_format": schema_format(OK)})
    )
    assert held["tokens"] == ["{"] != free["tokens"]
    assert held["top_logprobs"][0] == free["top_logprobs"][0] | {"{": held["token_logprobs"][0]}


def test_what_cannot_be_enforced_is_refused(cluster):
    for schema, complaint in REFUSED:
        response = cluster.post(CHAT, body_for(CHAT, response_format=schema_format(schema)))
        assert response.status_code == 400, complaint
        assert response.json()["error"]["param"] == "response_format"
        assert complaint in response.json()["error"]["message"]
    for field, value in ("min_tokens", 1), ("ignore_eos", True):
        body = body_for(COMPLETIONS, response_format=schema_format(OK)) | {field: value}
        assert cluster.post(COMPLETIONS, body).json()["error"]["param"] == field


@pytest.mark.parametrize("schema", [of_type("integer", minimum=2, maximum=1), {"$ref": "#"}])
def test_a_schema_that_nothing_fits_is_the_clients_fault(cluster, schema):
    response = cluster.post(CHAT, body_for(CHAT, response_format=schema_format(schema)))
    assert response.status_code == 400
    assert "schema" in response.json()["error"]["message"]
    cluster.wait_clean()
    assert cluster.worker("decode")["non_finite_logits"] == 0


class Families(Fleet):
    """One worker, and a router for each family's way to write calls."""

    def __init__(self, folder):
        super().__init__((), ("--kv-pages", 3000), prefills=0, model=copy_model(folder))
        self.folder, self.urls = folder, {}

    def launch(self):
        super().launch()
        (self.folder / "dsml.jinja").write_text("{{ tools | tojson }}{# ｜DSML｜function_calls #}")
        for family in CALLERS:
            template = (self.folder if family == "dsml" else FAMILIES) / f"{family}.jinja"
            port = free_port()
            flags = ["--model", self.model, "--chat-template", template]
            flags += ["--decode", f"127.0.0.1:{self.members['decode-0'].port}"]
            self.spawn("baton-router", *flags, "--http-port", port, "--grpc-port", 0)
            self.urls[family] = f"http://127.0.0.1:{port}"

    def choices(self, family, **fields):
        def answered():
            try:
                return requests.get(self.urls[family] + "/health", timeout=60).ok
            except requests.ConnectionError:
                return False

        wait_until(answered, "the router", 60)
        body = body_for(CHAT, **WANDER, reasoning_effort="none") | fields
        response = requests.post(self.urls[family] + CHAT, json=body, timeout=120)
        assert response.status_code == 200, response.text
        return response.json()["choices"]


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    with Families(tmp_path_factory.mktemp("families")) as running:
        yield running


# No random walk would spell the marker that ends a free string.
ARGUMENTS = {name: SCHEMAS[name] for name in ("values", "lengths", "patterns", "bounds", "unions")}
ARGUMENTS["nested"] = record(
    rows=of_type("array", items=record(on=of_type("boolean"), at=SCHEMAS["lengths"]), maxItems=2),
    rest=of_type("object", properties={"a": of_type("null")}),
)


@pytest.mark.parametrize("family", CALLERS)
def test_required_calls_fit_their_tools_in_every_format(families, family):
    tools = [tool(name, schema, strict=True) for name, schema in ARGUMENTS.items()]
    tools.append({"type": "function", "function": {"name": "bare"}})
    choices = families.choices(family, tools=tools, tool_choice="required", n=10, max_tokens=450)
    whole = [c["message"] for c in choices if c["finish_reason"] != "length"]
    assert [message["content"] for message in whole] == [None] * len(whole)
    calls = [call["function"] for message in whole for call in message["tool_calls"]]
    assert len({call["name"] for call in calls}) >= 3
    for call in calls:
        validate(call["arguments"], ARGUMENTS.get(call["name"], {"const": {}}))


@pytest.mark.parametrize("family", ["glm", "minimax_m3", "qwen_coder"])
def test_bare_values_get_their_types_from_every_part_of_a_union(families, family):
    text, number = (
        record(kind={"const": k}, value={"const": v}) for k, v in (("s", "x"), ("n", 5))
    )
    schema = {"anyOf": [text, number, record(code={"$ref": "#/$defs/list/0"})]}
    schema["$defs"] = {"list": [{"const": "12"}]}
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "n": 12}
    choices = families.choices(family, tools=[tool("f", schema, strict=True)], **fields)
    made = {choice["message"]["tool_calls"][0]["function"]["arguments"] for choice in choices}
    assert made == {'{"kind": "s", "value": "x"}', '{"kind": "n", "value": 5}', '{"code": "12"}'}


def test_gemmas_special_quote_ends_a_free_string(tmp_path):
    model = copy_model(tmp_path)
    path = model / "tokenizer.json"
    path.write_text(path.read_text().replace("<|im_start|>", '<|\\"|>'))
    schema = record(b=TEXT, A=of_type("array", items=TEXT, minItems=2, maxItems=2))
    fields = {"tools": [tool("f", schema)], "tool_choice": "required", "parallel_tool_calls": False}
    with Cluster("--prefill", 0, "--chat-template", FAMILIES / "gemma4.jinja", model=model) as one:
        reply = one.chat("a", temperature=0, logit_bias={IM_START: 100}, **fields)
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == '{"A": ["", ""], "b": ""}'


def test_a_marker_within_a_json_answer_is_no_call(families):
    answer = {"a": "<tool_call>f</tool_call>"}
    fields = {"tools": [tool("f", OK)], "response_format": schema_format({"const": answer})}
    (choice,) = families.choices("glm", **fields, logit_bias={ord("<"): -100}, temperature=0)
    assert json.loads(choice["message"]["content"]) == answer
    with pytest.raises(AssertionError, match="cannot be used beside tools"):
        families.choices("llama3", **fields)


def test_only_a_strict_tool_is_refused_for_its_schema(families):
    schema = record(a=of_type("array", items=of_type("boolean"), uniqueItems=True, maxItems=1))
    fields = {"tool_choice": "required", "parallel_tool_calls": False}
    (choice,) = families.choices("hermes", tools=[tool("f", schema)], **fields)
    (call,) = choice["message"]["tool_calls"]
    validate(call["function"]["arguments"], schema)
    with pytest.raises(AssertionError, match=r"tools\[0\] cannot be enforced.*uniqueItems"):
        families.choices("hermes", tools=[tool("f", schema, strict=True)], **fields)


WEATHER = of_type("object", properties={"city": TEXT, "days": of_type("integer")})
QUESTION = [{"role": "user", "content": "Where?"}]


def test_a_strict_tool_leaves_a_good_reply_as_it_is(scripted):
    reply = scripted.chat("Where?", temperature=0, tools=[tool("weather", WEATHER, strict=True)])
    message = reply["choices"][0]["message"]
    assert (message["reasoning"], message["content"]) == (REASONING, PREAMBLE)
    calls = [call["function"] for call in message["tool_calls"]]
    assert [(call["name"], json.loads(call["arguments"])) for call in calls] == CALLS


def test_a_strict_tool_mends_a_bad_call(scripted):
    schema = record(city={"const": "Oslo"})
    tools = [tool("weather", schema, strict=True)]
    reply = scripted.chat("Where?", temperature=0, tools=tools, parallel_tool_calls=False)
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}


class Verdict(pydantic.BaseModel):
    ok: bool


def test_the_openai_client_parses_a_reply_that_follows_reasoning(scripted):
    reply = openai_client(scripted).chat.completions.parse(
        model="org/scripted", messages=QUESTION, temperature=0, response_format=Verdict
    )
    assert reply.choices[0].message.reasoning == REASONING
    assert isinstance(reply.choices[0].message.parsed, Verdict)


def test_the_anthropic_client_forces_a_format_and_a_call(scripted):
    def create(**fields):
        return anthropic_client(scripted).messages.create(
            model="org/scripted", messages=QUESTION, max_tokens=2000, **fields
        )

    greedy = {"extra_body": {"temperature": 0}}
    reply = create(output_config={"format": {"type": "json_schema", "schema": OK}}, **greedy)
    assert reply.stop_reason == "end_turn"
    validate(reply.content[0].text, OK)
    tools = [{"name": name, "input_schema": OK, "strict": True} for name in ("one", "other")]
    for choice in {"type": "tool", "name": "other"}, {"type": "any"}:
        once = choice | {"disable_parallel_tool_use": True}
        reply = create(tools=tools, tool_choice=once, **greedy)
        (call,) = reply.content
        assert (reply.stop_reason, call.name) == ("tool_use", choice.get("name", "one"))
        validate(json.dumps(call.input), OK)
