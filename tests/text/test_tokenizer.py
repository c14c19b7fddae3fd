"""Ids and decoded text equal those of transformers' AutoTokenizer."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_SPLITS = [
    r"\p{N}{1,3}",
    r"[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
ADDED = [
    AddedToken("<s>", special=True),
    AddedToken("</s>", special=True),
    AddedToken("<|end|>", special=True, rstrip=True),
    AddedToken("<|end|>!", normalized=False),
    AddedToken("[MASK]", special=True, lstrip=True),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=False),
    AddedToken("solo", single_word=True, normalized=False),
    AddedToken("Cafe\u0301 Noir", normalized=True),
    AddedToken("<｜think▁more｜>", normalized=False),
    AddedToken("\t\t", normalized=False),
]
BOS = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
BOS_EOS = processors.TemplateProcessing(
    single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
)
FALLBACK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]


def byte_level(*splits, **style):
    steps = [pre.Split(Regex(split), "isolated") for split in splits]
    steps.append(pre.ByteLevel(add_prefix_space=False, use_regex=not splits))
    return {
        "alphabet": "bytes",
        "pre_tokenizer": pre.Sequence(steps),
        "decoder": decoders.ByteLevel(),
        "post_processor": processors.ByteLevel(),
    } | style


def sentencepiece(**style):
    return {
        "alphabet": "characters",
        "model": {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
        "normalizer": norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
        "decoder": decoders.Sequence([*FALLBACK, decoders.Strip(" ", left=1)]),
        "post_processor": BOS,
    } | style


def metaspace(scheme, split, **style):
    return (
        sentencepiece(
            normalizer=None,
            pre_tokenizer=pre.Metaspace(prepend_scheme=scheme, split=split),
            decoder=decoders.Metaspace(prepend_scheme=scheme),
        )
        | style
    )


def named(tokenizer_class, **config):
    return {"tokenizer_class": tokenizer_class} | config


STYLES = {
    "digits": byte_level(
        pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])
    ),
    "digit runs, prefix space": byte_level(
        pre_tokenizer=pre.Sequence([pre.Digits(False), pre.ByteLevel(add_prefix_space=True)])
    ),
    "llama3": byte_level(
        LLAMA3_WORDS,
        model={"ignore_merges": True},
        post_processor=processors.Sequence([processors.ByteLevel(), BOS]),
        config=named("PreTrainedTokenizerFast", eos_token="</s>", add_bos_token=False),
        model_type="llama",
    ),
    "deepseek": byte_level(
        *DEEPSEEK_SPLITS,
        normalizer=norm.Sequence([]),
        config=named("LlamaTokenizerFast", eos_token={"__type": "AddedToken", "content": "</s>"}),
        model_type="deepseek_v3",
        merges_as_strings=True,
    ),
    "anchors and scripts": byte_level(r"\s+$", r"^\d|\p{Han}+|\u00e9", r"x*"),
    "qwen2": byte_level(model_type="qwen2", config=named("LlamaTokenizerFast")),
    "qwen3": byte_level(
        model_type="qwen3",
        config=named("Qwen2Tokenizer", eos_token="<|end|>", additional_special_tokens=["[MASK]"]),
        listed=ADDED,
    ),
    "qwen3.5": byte_level(model_type="qwen3_5", config={"add_prefix_space": True}),
    "gpt2 class": byte_level(LLAMA3_WORDS, config=named("GPT2TokenizerFast", eos_token="solo")),
    "list overrides file": byte_level(
        config={"pad_token": "<pad>", "extra_special_tokens": {"image_token": "<image>"}},
        listed=[AddedToken("<both>", special=True), AddedToken("<new>", rstrip=True)],
    ),
    "older files": byte_level(
        config=named("GPT2Tokenizer", unk_token=None),
        files={
            "special_tokens_map.json": {"eos_token": {"content": "<eot>", "lstrip": True}},
            "added_tokens.json": {"<late>": 5000},
        },
    ),
    "llama2 as written": sentencepiece(merges_as_strings=True),
    "llama2": sentencepiece(
        model_type="llama", config=named("LlamaTokenizer", add_eos_token=True), listed=ADDED
    ),
    "llama2 legacy": sentencepiece(config=named("LlamaTokenizerFast", legacy=True)),
    "llama2 no prefix": sentencepiece(
        config=named("LlamaTokenizer", add_prefix_space=False, add_bos_token=True),
        post_processor=None,
        listed=ADDED[:4],
    ),
    "mistral": sentencepiece(
        normalizer=None,
        pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False),
        model_type="mistral",
        config=named("LlamaTokenizer", legacy=True),
    ),
    "gemma": sentencepiece(model_type="gemma2", config=named("GemmaTokenizer")),
    "gemma4": sentencepiece(
        model_type="gemma4",
        config=named(
            "GemmaTokenizer",
            image_token="<|image|>",
            extra_special_tokens=["<|video|>"],
            model_specific_special_tokens={"image_token": "<|image|>"},
        ),
    ),
    "gemma4 without a class": sentencepiece(model_type="gemma4"),
    "always": metaspace("always", True, post_processor=BOS_EOS, normalizer=norm.NFKC()),
    "first": metaspace("first", True, normalizer=norm.Sequence([norm.Strip(), norm.NFD()])),
    "never": metaspace(
        "never", False, normalizer=norm.Sequence([norm.NFKD(), norm.Lowercase()]), decoder=None
    ),
    "fused unknowns": metaspace(
        "first",
        False,
        model={"unk_token": "<unk>", "fuse_unk": True},
        normalizer=norm.Replace(Regex(" {2,}"), "_"),
    ),
    "separate unknowns": metaspace("always", False, model={"unk_token": "<unk>"}),
    "dropped unknowns": metaspace("always", False, model={}),
} | {
    f"{behavior}, invert={invert}": sentencepiece(
        pre_tokenizer=pre.Split(Regex("[▁et]"), behavior, invert=invert)
    )
    for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]
    for invert in [False, True]
}


@pytest.fixture(scope="module")
def vocabularies(varied_strings):
    """The vocabulary and merges for each alphabet. Some merges cross the ends of words, so that
    a wrong split shows."""

    def train(step, **options):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = step
        trainer = trainers.BpeTrainer(
            vocab_size=1500, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False, **options
        )
        tokenizer.train_from_iterator(varied_strings(1, 1500), trainer)
        model = json.loads(tokenizer.to_str())["model"]
        return model["vocab"], [tuple(merge) for merge in model["merges"]]

    by_bytes = train(pre.ByteLevel(use_regex=False), initial_alphabet=pre.ByteLevel.alphabet())
    by_characters = train(pre.Metaspace(split=False), limit_alphabet=300)
    # Only ignore_merges and byte_fallback reach these.
    for (vocab, _), tokens in [
        (by_bytes, ["Ġwould", "Hello", "WORLD", "Ġtheir", "123"]),
        (by_characters, [f"<0x{byte:02X}>" for byte in range(256)]),
    ]:
        for token in tokens:
            vocab.setdefault(token, len(vocab))
    return {"bytes": by_bytes, "characters": by_characters}


def write_style(folder, style, vocabularies):
    tokenizer = Tokenizer(models.BPE(*vocabularies[style["alphabet"]], **style.get("model", {})))
    for stage in ["normalizer", "pre_tokenizer", "post_processor", "decoder"]:
        setattr(tokenizer, stage, style.get(stage))
    tokenizer.add_tokens(ADDED)
    definition = json.loads(tokenizer.to_str())
    if style.get("merges_as_strings"):
        definition["model"]["merges"] = [" ".join(pair) for pair in definition["model"]["merges"]]
    config = dict(style.get("config", {}))
    if "listed" in style:
        config["added_tokens_decoder"] = {
            tokenizer.token_to_id(token.content) or 9999: token.__getstate__()
            for token in style["listed"]
        }
    files = {"tokenizer.json": definition, "tokenizer_config.json": config}
    if "model_type" in style:
        files["config.json"] = {"model_type": style["model_type"]}
    for name, content in (files | style.get("files", {})).items():
        (folder / name).write_text(json.dumps(content))


def check(probe, folder, reference, varied_strings, count):
    extra = sorted({*reference.get_added_vocab(), *(token.content for token in ADDED)})
    rng = random.Random(2)
    size = max(reference.get_vocab().values()) + 1
    cases = [
        (
            {"op": "load_tokenizer", "dir": str(folder)},
            {"vocab_size": size, "eos_token_id": reference.eos_token_id},
        )
    ]
    for text in varied_strings(3, count, extra):
        add, skip = rng.random() < 0.5, rng.random() < 0.5
        ids = reference.encode(text, add_special_tokens=add)
        cases.append(({"op": "encode", "text": text, "add_special_tokens": add}, ids))
        ids = [*ids, size + 7]
        whole = reference.decode(ids, skip_special_tokens=skip)
        cases.append(({"op": "decode", "ids": ids, "skip_special_tokens": skip}, whole))
        cut = rng.randrange(len(ids))
        before = reference.decode(ids[:cut], skip_special_tokens=skip)
        if whole.startswith(before):  # Otherwise the cut is inside a character.
            request = {"op": "stream", "prompt": ids[:cut], "ids": ids[cut:]}
            cases.append((request | {"skip_special_tokens": skip}, whole[len(before) :]))
    if isinstance(reference.backend_tokenizer.decoder, decoders.ByteLevel):
        for _ in range(count // 4):  # Mostly single bytes, and so broken characters.
            ids = rng.choices(range(300), k=8) + [rng.randrange(size)]
            request = {"op": "stream", "prompt": [], "ids": ids, "skip_special_tokens": False}
            cases.append((request, reference.decode(ids)))

    answers = probe([request for request, _ in cases])
    for (request, expected), answer in zip(cases, answers, strict=True):
        assert ("".join(answer) if request["op"] == "stream" else answer) == expected, request


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_tokenizer(probe, download, varied_strings, model):
    folder = download(model)
    check(probe, folder, AutoTokenizer.from_pretrained(folder), varied_strings, 3000)


@pytest.mark.parametrize("name", STYLES)
def test_style(probe, tmp_path, vocabularies, varied_strings, name):
    write_style(tmp_path, STYLES[name], vocabularies)
    check(probe, tmp_path, AutoTokenizer.from_pretrained(tmp_path), varied_strings, 300)


def test_byte_level_model_that_names_llama_tokenizer_is_read_as_written(
    probe, tmp_path, vocabularies, varied_strings
):
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": None}
    write_style(tmp_path, byte_level(LLAMA3_WORDS, config=special), vocabularies)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    config = named("LlamaTokenizerFast", **special)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    check(probe, tmp_path, reference, varied_strings, 100)


@pytest.mark.parametrize("name", ["qwen3", "deepseek", "llama2"])
def test_long_runs(probe, tmp_path, vocabularies, name):
    write_style(tmp_path, STYLES[name], vocabularies)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    texts = [unit * 20_000 + "x" for unit in ["the", " ", " \n", "\u3000", "\u0301\u0316", "<|end"]]
    requests = [{"op": "encode", "text": text, "add_special_tokens": True} for text in texts]
    answers = probe([{"op": "load_tokenizer", "dir": str(tmp_path)}, *requests])
    for text, answer in zip(texts, answers[1:], strict=True):
        same = answer == reference.encode(text)
        assert same, text[:6]
