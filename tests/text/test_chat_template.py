"""Rendered prompts equal those of transformers' apply_chat_template."""

import json
import random
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

HERE = Path(__file__).parent

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'The "weather" <now> & später',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "enum": ["Paris", "東京"]},
                    "days": {"type": "array", "items": {"type": "number", "maximum": 1e16}},
                },
                "required": ["city"],
            },
        },
    }
]
VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": "猫 é雨🙂x"},
        {"role": "assistant", "content": None, "items": [3, 1, 2]},
    ],
    "s": "Héllo, wörld 🙂",
    "xs": [3, 1, 2],
    "d": {"b": 1, "A": [True, None, 2.5], "c": {"x": "it's"}},
    "big": 2**64 - 1,
}


def load(folder, file=""):
    return {"op": "load_template", "dir": str(folder), "file": str(file)}


def render(messages, add_generation_prompt=True, **kwargs):
    return {
        "op": "render",
        "messages": messages,
        "add_generation_prompt": add_generation_prompt,
        "kwargs": kwargs,
    }


def expected(reference, request, template=None):
    return reference.apply_chat_template(
        request["messages"],
        chat_template=template,
        add_generation_prompt=request["add_generation_prompt"],
        tokenize=False,
        **request["kwargs"],
    )


def make_model(folder, files):
    Tokenizer(models.BPE({"a": 0}, [])).save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode())
    return AutoTokenizer.from_pretrained(folder)


def conversations(texts, with_tools):
    rng = random.Random(4)
    for _ in range(len(texts) // 3):
        messages = [{"role": "system", "content": rng.choice(texts)}] * rng.randrange(2)
        for turn in range(rng.randint(1, 5)):
            message = {"role": ["user", "assistant"][turn % 2], "content": rng.choice(texts)}
            messages.append(message)
            if with_tools and turn % 2 == 0 and rng.random() < 0.3:
                message["content"] = [{"type": "text", "text": rng.choice(texts)}, {"type": "x"}]
            if with_tools and turn % 2 == 1 and rng.random() < 0.5:
                arguments = {"city": rng.choice(texts), "days": [rng.random(), None, True]}
                message["tool_calls"] = [{"function": {"name": "weather", "arguments": arguments}}]
                messages.append({"role": "tool", "content": rng.choice(texts)})
        kwargs = {"tools": TOOLS, "thinking": False} if with_tools and rng.random() < 0.5 else {}
        yield render(messages, rng.random() < 0.7, **kwargs)


def check_conversations(probe, folder, reference, requests):
    for request, answer in zip(requests, probe([load(folder), *requests])[1:], strict=True):
        assert answer == expected(reference, request), request


def test_published_template(probe, download, varied_strings):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    requests = list(conversations(varied_strings(5, 3000), with_tools=False))
    check_conversations(probe, folder, AutoTokenizer.from_pretrained(folder), requests)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_template_with_tools_and_reasoning(probe, tmp_path, varied_strings, newline):
    template = (HERE / "agent.jinja").read_text().replace("\n", newline)
    config = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}}
    reference = make_model(
        tmp_path, {"chat_template.jinja": template, "tokenizer_config.json": config}
    )
    texts = varied_strings(6, 1500, ["<why>", "</why>", "'", '"', "\\"])
    check_conversations(probe, tmp_path, reference, list(conversations(texts, with_tools=True)))


def snippets(name):
    """A file's templates: one to a line, with ⏎ for a newline and # for a remark."""
    lines = (HERE / name).read_text().split("\n")
    return [line.replace("⏎", "\n") for line in lines if line and not line.startswith("#")]


def render_each(probe, folder, templates, request):
    requests = []
    for index, template in enumerate(templates):
        (folder / f"{index}.jinja").write_bytes(template.encode())
        requests += [load(folder, folder / f"{index}.jinja"), request]
    answers = probe(requests)
    return [failure or text for failure, text in zip(answers[::2], answers[1::2], strict=True)]


def test_constructs(probe, tmp_path):
    reference = make_model(tmp_path, {})
    templates = snippets("constructs.txt")
    request = render(**VARIABLES)
    answers = dict(zip(templates, render_each(probe, tmp_path, templates, request), strict=True))
    assert answers == {template: expected(reference, request, template) for template in templates}


def test_what_jinja_refuses_is_refused(probe, tmp_path):
    reference = make_model(tmp_path, {})
    templates = snippets("mistakes.txt")
    request = render(**VARIABLES)
    answers = render_each(probe, tmp_path, templates, request)
    for template, answer in zip(templates, answers, strict=True):
        with pytest.raises(Exception):  # noqa: B017 (of many types)
            pytest.fail(f"{template} gave {expected(reference, request, template)!r}")
        assert isinstance(answer, dict), template
        assert "line 1: " in answer["error"], template


def test_white_space_control(probe, tmp_path):
    reference = make_model(tmp_path, {})
    rng = random.Random(7)

    def tag(opening, body, closing):
        signs = ["", "", "-", "+"]
        return opening + rng.choice(signs) + body + rng.choice(signs[:-1]) + closing

    def gap():
        return "".join(
            rng.choices(["\n", "\r\n", "\r", " ", "\t", "\xa0", "x"], k=rng.randrange(4))
        )

    def part():
        return gap() + rng.choice(
            [
                tag("{{", " 1 ", "}}"),
                tag("{#", " note ", rng.choice(["#}", "+#}"])),
                tag("{%", " if 1 ", "%}") + gap() + "{% endif +%}",
                tag("{%", " raw ", "%}") + gap() + "{{" + gap() + tag("{%", " endraw ", "%}"),
            ]
        )

    templates = ["".join(part() for _ in range(3)) + gap() for _ in range(300)]
    request = render(**VARIABLES)
    answers = render_each(probe, tmp_path, templates, request)
    for template, answer in zip(templates, answers, strict=True):
        assert answer == expected(reference, request, template), repr(template)


SHOW = "{{ bos_token }},{{ eos_token }},{{ image_token }},{{ pad_token is defined }}"
NAMED = [{"name": name, "template": name} for name in ["tool_use", "rag", "default"]]
LAYOUTS = {
    "named templates": {"tokenizer_config.json": {"chat_template": NAMED}},
    "file over config": {
        "tokenizer_config.json": {"chat_template": NAMED},
        "chat_template.jinja": "file",
        "chat_template.json": {"chat_template": "processor"},
    },
    "config over processor's file": {
        "tokenizer_config.json": {"chat_template": "config"},
        "chat_template.json": {"chat_template": "processor"},
    },
    "additional files": {
        "chat_template.jinja": "file",
        "additional_chat_templates/tool_use.jinja": "tools",
    },
    "class defaults": {
        "tokenizer_config.json": {
            "chat_template": SHOW,
            "tokenizer_class": "LlamaTokenizer",
            "eos_token": None,
            "image_token": "<image>",
        }
    },
    "token map over config": {
        "tokenizer_config.json": {"chat_template": SHOW, "bos_token": "A", "eos_token": "B"},
        "special_tokens_map.json": {"eos_token": {"content": "C"}, "pad_token": "D"},
    },
    "token map superseded": {
        "tokenizer_config.json": {"chat_template": SHOW, "added_tokens_decoder": {}},
        "special_tokens_map.json": {"eos_token": "C"},
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_where_templates_and_tokens_come_from(probe, tmp_path, name):
    reference = make_model(tmp_path, LAYOUTS[name])
    messages = VARIABLES["messages"]
    requests = [render(messages), render(messages, tools=TOOLS), render(messages, bos_token="!")]
    check_conversations(probe, tmp_path, reference, requests)
