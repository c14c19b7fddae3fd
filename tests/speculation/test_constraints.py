"""Constrained output is the same across the hand-off, with drafts, and under preemption."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Cluster
from harness.answers import ask, ask_at_once, measure
from speculation.language import text
from speculation.support import COMBINED, DRAFTERS, SPLIT, TARGET, speculating

OK = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
# Within it the model writes its own language, so drafts are accepted.
PROSE = {"type": "array", "items": {"type": "string", "pattern": "[\\w ,;]{25}"}, "minItems": 2}
PROSE["maxItems"] = 3


TERSE = {"reasoning_effort": "none", "logit_bias": {ord(blank): -100 for blank in " \n\t"}}


def held_to(schema, index=0, **fields):
    format = {"type": "json_schema", "json_schema": {"schema": schema}}
    body = {"prompt": text(60, index), "response_format": format}
    return body | {"ignore_eos": False, "max_tokens": 250} | fields


BODIES = [held_to(OK), held_to(PROSE, 1), held_to(PROSE, 2, temperature=0.8, top_k=5, seed=3)]
BODIES += [held_to(PROSE, 1, temperature=1, top_p=0.9, repetition_penalty=1.2, seed=4)]
BODIES += [{"prompt": text(60), "max_tokens": 60}]


@pytest.fixture(scope="module")
def expected(plain):
    answers = [ask(plain, **body) for body in BODIES]
    assert json.loads(bytes(answers[0].token_ids[:-1])).keys() == {"ok"}
    return answers


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_the_tokens_are_a_combined_workers(servers, expected, drafter):
    with measure(servers(drafter)) as traffic:
        assert ask_at_once(servers(drafter), BODIES) == expected
    assert traffic.decode["local_fallbacks"] == traffic.decode["prompt_tokens_computed"] == 0
    with measure(servers(drafter)) as traffic:
        assert ask(servers(drafter), **BODIES[1]) == expected[1]
    assert 0 < traffic.decode["drafts_accepted"] < traffic.decode["drafts_proposed"]


def test_a_forced_call_under_pressure():
    tools = [{"type": "function", "function": {"name": "f", "parameters": OK}}]
    choice = {"type": "function", "function": {"name": "f"}}
    template = ("--chat-template", Path(__file__).parents[1] / "text/families/hermes.jinja")

    def call(server, seed):
        fields = {"temperature": 1, "seed": seed, "logprobs": True, "cache_salt": str(seed)}
        reply = server.chat("Go.", tools=tools, tool_choice=choice, **TERSE, **fields)
        (only,) = reply["choices"]
        (made,) = only["message"]["tool_calls"]
        assert only["finish_reason"] == "tool_calls"
        assert json.loads(made["function"]["arguments"]).keys() == {"ok"}
        return made["function"], only["logprobs"]

    with Cluster(*COMBINED, *template, "--kv-pages", 100, model=TARGET) as plain:
        calls = [call(plain, seed) for seed in range(8)]
    with speculating("mtp", *SPLIT, *template, pages=40) as server, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda seed: call(server, seed), range(8))) == calls
        server.wait_clean()
