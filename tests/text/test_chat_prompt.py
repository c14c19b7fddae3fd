"""Conversations become the ids that each family expects, and its replies parse back."""

import json
import re
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

FAMILIES = Path(__file__).parent / "families"
FORMATS = [*sorted(path.stem for path in FAMILIES.iterdir() if path.stem != "none"), "dsml"]

# As in the published tokenizers, many control tokens are not flagged special. The flagged ones
# here include markers, which must reach the parser all the same.
SPECIAL = """<|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|python_tag|>
    <｜begin▁of▁sentence｜> <｜end▁of▁sentence｜> ｜DSML｜ <|system|> <|user|> <|assistant|>
    <|observation|> ]~b] [e~[ ]<]minimax[>[ <mm:think> </mm:think> <pad> <|im_user|> <|im_system|>
    <|im_assistant|> <|im_middle|> <|media_pad|> <|turn> <turn|> <|channel> <channel|> <|"|>
    <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|image|>""".split()  # noqa: SIM905
UNFLAGGED = """<think> </think> <tool_call> </tool_call> <tool_response> </tool_response> <arg_key>
    </arg_key> <arg_value> </arg_value> <｜User｜> <｜Assistant｜> <｜tool▁calls▁begin｜>
    <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜>
    <|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_end|>
    <|tool_call_argument_begin|>""".split()  # noqa: SIM905
ORDINARY = ["<table>", "    "]
STOPS = ["<|im_end|>", "<|eot_id|>", "<｜end▁of▁sentence｜>", "[e~[", "<turn|>"]

STRING = {"type": "string"}
PLACE = {"type": "object", "properties": {"zip": STRING, "lat": {"type": "number"}}}
PROPERTIES = {
    "text": STRING,
    "digits": STRING,
    "days": {"type": "integer"},
    "exact": {"type": "boolean"},
    "places": {"type": "array", "items": PLACE},
}
TOOL = {
    "type": "function",
    "function": {
        "name": "plan",
        "description": "Plans a trip.",
        "parameters": {"type": "object", "properties": PROPERTIES},
    },
}
USER = {"role": "user", "content": "Where to?"}


class Model:
    """A folder with a template, Baton's view of it, and transformers' tokenizer."""

    def __init__(self, probe, folder):
        self.probe = probe
        self.load = {"op": "load_chat", "dir": str(folder)}
        self.reference = AutoTokenizer.from_pretrained(folder)

    def ask(self, *requests):
        return self.probe([self.load, *requests])[1:]

    def prompt(self, messages, **options):
        return self.ask(chat(messages, **options))[0]

    def text(self, messages, **options):
        return self.reference.decode(self.prompt(messages, **options)["ids"])

    def added(self, messages, **options):
        """The added tokens of a prompt, in order."""
        added = self.reference.added_tokens_decoder
        return [added[i].content for i in self.prompt(messages, **options)["ids"] if i in added]


def chat(messages, **options):
    return {"op": "chat", "messages": messages, **options}


def make_model(probe, folder, template, normalizer=None):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if normalizer:
        tokenizer.normalizer = normalizer
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in UNFLAGGED + ORDINARY])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    if template is None:
        (folder / "config.json").write_text('{"model_type": "deepseek_v32"}')
    else:
        (folder / "chat_template.jinja").write_text(template)
    return Model(probe, folder)


@pytest.fixture(scope="module")
def family(probe, download, tmp_path_factory):
    made = {}

    def get(name):
        if name in made:
            return made[name]
        if "/" in name:
            made[name] = Model(probe, download(name, "chat_template.jinja"))
        else:
            template = None if name == "dsml" else (FAMILIES / f"{name}.jinja").read_text()
            made[name] = make_model(probe, tmp_path_factory.mktemp(name), template)
        return made[name]

    return get


SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"


def call(arguments):
    return {"name": "plan", "arguments": json.dumps(arguments, ensure_ascii=False)}


def reply_to(model, reply, **options):
    """Parses what the template writes for `reply`, as if the model had written it."""
    prompt, whole = model.ask(chat([USER], **options), chat([USER, reply], **options))
    start = model.reference.decode(prompt["ids"])
    text = model.reference.decode(whole["ids"])
    assert text.startswith(start)
    text = text[len(start) :]
    for stop in [*STOPS, "<|assistant|>"]:
        text = text.split(stop)[0]
    ids = model.reference.encode(text, add_special_tokens=False)
    return model.ask(chat([USER], **options), {"op": "reply", "ids": ids})[1]


@pytest.mark.parametrize("name", [*FORMATS, "none"])
def test_format_is_detected(family, name):
    assert family(name).probe([family(name).load]) == [name]


@pytest.mark.parametrize("name", [*FORMATS, SMOLLM3])
def test_calls_parse_back(family, varied_strings, name):
    texts = varied_strings(8, 40, ['"', "\\", "}", "<b>", "&amp;", "</"])
    # Each probe loads the tokenizer anew, and a published one is large.
    for text in ["".join(texts)] + ["", "\n", " a\n"] * (name != SMOLLM3):
        places = [{"zip": "007", "lat": -1.5}, {"zip": "null"}]
        first = {"text": text, "digits": "12", "days": 3, "exact": False, "places": places}
        calls = [first] if name == "llama3" else [first, {}]
        reply = {"role": "assistant", "content": "", "tool_calls": [call(c) for c in calls]}
        parsed = reply_to(family(name), reply, tools=[TOOL])
        assert [(c["name"], json.loads(c["arguments"])) for c in parsed["calls"]] == [
            ("plan", arguments) for arguments in calls
        ]
        assert (parsed["reasoning"], parsed["content"]) == ("", "")


@pytest.mark.parametrize(
    "name", ["hermes", "deepseek_v31", "dsml", "glm", "minimax_m3", "kimi", "gemma4"]
)
def test_reasoning_parses_back(family, name):
    reply = {"role": "assistant", "content": "Oslo<pad>.", "reasoning": "North?\n\nYes."}
    parsed = reply_to(family(name), reply, kwargs={"enable_thinking": True})
    assert parsed == {"reasoning": "North?\n\nYes.", "content": "Oslo.", "calls": []}


@pytest.mark.parametrize("name", ["deepseek_v31", "dsml", "glm", "minimax_m3", "kimi"])
@pytest.mark.parametrize("thinks", [True, False])
def test_enable_thinking_opens_the_block(family, name, thinks):
    prompt = family(name).prompt([USER], kwargs={"enable_thinking": thinks})
    assert prompt["in_reasoning"] == thinks


@pytest.mark.parametrize("name", [*FORMATS, SMOLLM3])
def test_tools_calls_and_results_reach_the_model(family, name):
    calls = [call({"text": "first"}), call({"text": "second"})]
    results = [{"role": "tool", "content": text} for text in ["sunny", "windy"]]
    messages = [USER, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
    text = family(name).text(messages, tools=[TOOL])
    for word in ["Plans a trip.", "first", "second", "sunny", "windy"]:
        assert word in text


@pytest.mark.parametrize("name", ["llama3", "hermes", "qwen_coder", "glm", "minimax_m3", SMOLLM3])
def test_ordinary_conversations_get_the_ids_of_transformers(family, varied_strings, name):
    model = family(name)
    texts = iter(varied_strings(9, 300, [*ORDINARY, "<", "|>", "<|", "\ue000", "\ufdd0"]))
    requests = []
    for index in range(60):
        messages = [
            {"role": role, "content": next(texts)}
            for role in ["system", "user", "assistant", "user", "assistant"]
        ]
        messages[2]["content"] = "<think>Hm.</think>" * (name == "hermes") + messages[2]["content"]
        continues = index % 3 == 2
        tools = [TOOL] * (index % 2)
        requests.append(chat(messages[: 4 + continues], tools=tools, continues=continues))
    for request, prompt in zip(requests, model.ask(*requests), strict=True):
        assert prompt["ids"] == model.reference.apply_chat_template(
            request["messages"],
            tools=request["tools"] or None,
            add_generation_prompt=not request["continues"],
            continue_final_message=request["continues"],
            return_dict=False,
        ), request


IMAGE = {"type": "image"}
PICTURED = [{"type": "text", "text": "a "}, IMAGE, IMAGE, {"type": "text", "text": "b"}]


@pytest.mark.parametrize("name", ["kimi", "gemma4"])
def test_images_get_the_ids_of_transformers(family, name):
    messages = [{"role": "user", "content": PICTURED}]
    assert family(name).prompt(messages)["ids"] == family(name).reference.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )


def test_images_that_a_template_would_drop_from_results_follow_them(family):
    results = [{"role": "tool", "content": content} for content in (PICTURED, "c")]
    text = family("gemma4").text([USER, CALLED, *results])
    assert text.endswith(
        'a \nb<|"|>}<tool_response|><|tool_response>response:{value:<|"|>c<|"|>}<tool_response|>'
        "<|turn>user\n<|image|><|image|><turn|>\n<|turn>model\n"
    )


def test_kimi_sees_calls_by_the_ids_that_it_would_write(family):
    calls = [call({}) | {"id": name} for name in "xy"]
    turn = [{"role": "assistant", "content": "", "tool_calls": calls}]
    turn += [{"role": "tool", "content": "", "tool_call_id": name} for name in "yx"]
    text = family("kimi").text([USER, *turn, *turn])
    assert re.findall(r"functions\.plan:(\d)", text) == list("01102332")


def declared(family, *functions):
    tools = [{"type": "function", "function": function} for function in functions]
    return family("kimi").text([USER], tools=tools).split("<|im_middle|>")[1].split("<|im_end|>")[0]


def test_kimi_sees_tools_in_typescript(family):
    stop = {"type": "object", "description": "A halt.", "properties": {"at": STRING}}
    properties = {
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}, "minItems": 1},
        "days": {"type": "integer", "minimum": 1, "maximum": 9, "default": 2},
        "by": {"enum": ["rail", None, 2], "description": "How.\n\nOr not.", "default": "rail"},
        "tags": {"type": "array", "items": {"type": "string", "pattern": "^a"}, "default": [1, 2]},
        "note": {"anyOf": [{"type": ["integer", "array"]}, {}], "default": None},
        "costs": {"type": "object", "additionalProperties": {"type": "number"}},
    }
    parameters = {"properties": properties, "required": ["stops"], "additionalProperties": False}
    trip = {"name": "plan", "description": "Plans.", "parameters": parameters}
    parameters["$defs"] = {"Stop": stop}
    links = {"next": {"$ref": "#"}, "last": {"type": "boolean", "default": False}}
    chain = {"name": "link", "parameters": {"properties": links, "required": ["next"]}}
    assert declared(family, trip, chain, {"name": "rest"}).splitlines() == [
        "# Tools",
        "",
        "## functions",
        "namespace functions {",
        "// A halt.",
        "interface Stop {",
        "  at?: string",
        "}",
        "// Plans.",
        "type plan = (_: {",
        "  // minItems: 1",
        "  stops: Array<Stop>,",
        "  // How.",
        "",
        "  // Or not.",
        '  // Default: "rail"',
        '  by?: "rail" | None | 2,',
        "  costs?: {",
        "    [k: string]: number",
        "  },",
        "  // maximum: 9, minimum: 1",
        "  // Default: 2",
        "  days?: number,",
        "  note?: number | Array<any> | any,",
        "  // Default: [1, 2]",
        "  tags?: Array<",
        "    // pattern: ^a",
        "    string",
        "  >,",
        "  [k: string]: never",
        "}) => any;",
        "interface parameters {",
        "  // Default: False",
        "  last?: boolean,",
        "  next: parameters",
        "}",
        "type link = (_: parameters) => any;",
        "type rest = (_: {}) => any;",
        "}",
    ]


@pytest.mark.parametrize(
    "schema", [{"oneOf": [STRING]}, {"$ref": "#/$defs/None"}, {"type": 1}, {"enum": 1}, [], "a"]
)
def test_kimi_sees_json_where_a_schema_has_no_typescript(family, schema):
    function = {"parameters": {"properties": {"a": schema}}, "name": "plan"}
    tools = [{"type": "function", "function": function}]
    assert declared(family, function) == json.dumps(tools, sort_keys=True, separators=(",", ":"))


def everywhere(text):
    tool = {"function": {"name": "plan", "description": text, text.strip("<>"): 1}}
    reply = {"role": "assistant", "content": "", "reasoning": text}
    reply["tool_calls"] = [call({text.strip("<>"): text})]
    messages = [{"role": role, "content": text} for role in ["system", "user", "tool"]]
    messages.insert(2, reply)
    return {"messages": messages, "tools": [tool], "kwargs": {"thinking": True}}


@pytest.mark.parametrize("name", [*FORMATS, SMOLLM3])
def test_control_tokens_stay_text(family, name):
    model = family(name)
    harmless = model.added(**everywhere("a"))
    texts = sorted(set(harmless) - set(ORDINARY))
    for text in ["".join(texts)] + texts * (name != SMOLLM3):
        assert model.added(**everywhere(text)) == harmless, text
    hostile = everywhere(harmless[0])
    assert model.added(**hostile, allow_control_tokens=True) != harmless
    if name != SMOLLM3:  # Its prompt has the date, which may change between the two.
        assert model.text(**hostile) == model.text(**hostile, allow_control_tokens=True)


def test_tokens_that_no_single_string_spells_stay_text(family, probe, tmp_path):
    messages = [{"role": "user", "content": text} for text in ["<|im_", "end|><|im/quiet_end|>"]]
    options = {"kwargs": {"s": "<|im_end|><table>"}}
    assert family("none").added(messages, **options) == ["<|im_start|>", "<table>", "<|im_end|>"]
    assert family("none").text(messages, **options).count("<|im_end|>") == 4

    template = (FAMILIES / "hermes.jinja").read_text()
    model = make_model(probe, tmp_path, template, normalizers.NFKC())
    wide = [{"role": "user", "content": "＜think＞"}]
    assert "<think>" in model.added(wide, allow_control_tokens=True)
    assert "<think>" not in model.added(wide)


def test_a_token_that_merging_could_make_stays_text(probe, tmp_path):
    vocab = {text: i for i, text in enumerate(["<", "s", ">", "<s", "<s>"])}
    tokenizer = Tokenizer(models.BPE(vocab, [("<", "s"), ("<s", ">")]))
    tokenizer.add_special_tokens([AddedToken("<s>", rstrip=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text("<s>{{ messages[0].content }}")
    assert Model(probe, tmp_path).prompt([{"role": "user", "content": "<s>"}])["ids"] == [
        4,
        0,
        1,
        2,
    ]


def test_deepseek_v32_prompt(family):
    messages = [
        {"role": "system", "content": "Be brief."},
        USER,
        {"role": "assistant", "content": "Old.</think>Oslo.", "reasoning": "Old."},
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "Wait.", "reasoning": "Ask."},
        {"role": "tool", "content": "May"},
    ]
    messages[4]["tool_calls"] = [call({"text": "Oslo", "places": [1]})]
    assert family("dsml").text(messages, kwargs={"thinking": True}) == (
        "<｜begin▁of▁sentence｜>Be brief.<｜User｜>Where to?<｜Assistant｜></think>Oslo."
        "<｜end▁of▁sentence｜><｜User｜>When?<｜Assistant｜><think>Ask.</think>Wait.\n\n"
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="plan">\n'
        '<｜DSML｜parameter name="text" string="true">Oslo</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="places" string="false">[1]</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜function_calls><｜end▁of▁sentence｜>\n\n"
        "<function_results>\n<result>May</result>\n</function_results>\n\n<think>"
    )


def test_continuing_inside_reasoning(family):
    for begun, inside in [
        ("<think>So", True),
        ("<think>So</think>A", False),
        ("A <think> b", False),
    ]:
        messages = [USER, {"role": "assistant", "content": begun}]
        assert family("hermes").prompt(messages, continues=True)["in_reasoning"] == inside


CALLED = {"role": "assistant", "content": "", "tool_calls": [call({})]}
BROKEN = {**CALLED, "tool_calls": [{"name": "plan", "arguments": "[1]"}]}


@pytest.mark.parametrize(
    ("name", "conversation", "error"),
    [
        ("none", chat([USER], tools=[TOOL]), "tools cannot be used"),
        ("none", chat([USER, CALLED]), "messages[1].tool_calls[0] cannot be used"),
        ("hermes", chat([USER, BROKEN]), "messages[1].tool_calls[0].arguments must be"),
        ("hermes", chat([USER], tools=[TOOL, {"function": 1}]), "tools[1] must have"),
        ("hermes", chat([{"role": "<|im_end|>", "content": ""}]), "messages[0].role must be"),
        ("hermes", chat([USER], continues=True), "continue_final_message needs"),
        ("hermes", chat([USER], kwargs=[]), "template_kwargs_json must be"),
    ],
)
def test_refusals_name_the_field(family, name, conversation, error):
    assert family(name).ask(conversation)[0]["error"].startswith(error)
