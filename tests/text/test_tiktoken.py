"""Kimi's tiktoken.model gives the ids of the tiktoken package."""

import base64
import json
import random

import pytest
import tiktoken
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
WORDS = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
EXTRA = [
    "[EOS]",
    "<|im_end|>",
    "<think>",
    "漢字kanaかな々〆〇",
    "aaaaaaa",
    "ababab",
    "HTTPServer's",
]
BYTES = [bytes([byte]) for byte in range(256)]


def lines(tokens):
    return "".join(f"{base64.b64encode(t).decode()} {i}\n" for i, t in enumerate(tokens))


def write(folder, ranks, added, model_type="kimi_k25"):
    (folder / "tiktoken.model").write_text(ranks, newline="")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    decoder = {i: {"content": text, "special": text != "<think>"} for text, i in added.items()}
    config = {"added_tokens_decoder": decoder, "eos_token": "[EOS]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return {"op": "load_tokenizer", "dir": str(folder)}


def encode(text):
    return {"op": "encode", "text": text, "add_special_tokens": True}


def test_ids_and_text_are_tiktokens(probe, varied_strings, tmp_path):
    # Any ranks will do, and random ones leave a token with many ways to be merged, or none.
    rng = random.Random(1)
    corpus = "".join(varied_strings(2, 400, EXTRA)).encode()
    starts = rng.choices(range(len(corpus) - 9), k=30_000)
    tokens = list(dict.fromkeys(BYTES + [corpus[at : at + rng.randint(2, 7)] for at in starts]))
    count = len(tokens)
    added = {"[EOS]": count + 1, "<|im_end|>": count + 2, "<think>": count + 22}
    reserved = f"<|reserved_token_{count + 255}|>"
    reference = tiktoken.Encoding(
        "test",
        pat_str=WORDS,
        mergeable_ranks={token: rank for rank, token in enumerate(tokens)},
        special_tokens=added | {reserved: count + 255},
    )
    texts = varied_strings(2, 1500, [*EXTRA, reserved]) + ["ab" * 10_000, "กา" * 10_000]
    expected = [reference.encode(text, allowed_special="all") for text in texts]
    load = write(tmp_path, "\ufeff" + lines(tokens).replace("\n", "\r\n"), added)
    loaded, *found = probe([load, *map(encode, texts)])
    assert loaded == {"vocab_size": count + 256, "eos_token_id": count + 1}
    for text, ids, wanted in zip(texts, found, expected, strict=True):
        assert ids == wanted, text
    requests = [{"op": "decode", "ids": ids, "skip_special_tokens": False} for ids in expected]
    requests.append({"op": "decode", "ids": list(added.values()), "skip_special_tokens": True})
    assert probe([load, *requests])[1:] == [*texts, "<think>"]


def test_the_same_pattern_in_tokenizer_json(probe, varied_strings, tmp_path):
    texts = varied_strings(3, 300, EXTRA)
    steps = [pre_tokenizers.Split(Regex(WORDS), "isolated")]
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    splitter = pre_tokenizers.Sequence(steps)
    words = sorted({word for text in texts for word, _ in splitter.pre_tokenize_str(text)})
    reference = Tokenizer(models.BPE({w: i for i, w in enumerate(words)}, [], ignore_merges=True))
    reference.pre_tokenizer, reference.decoder = splitter, decoders.ByteLevel()
    reference.save(str(tmp_path / "tokenizer.json"))
    found = probe([{"op": "load_tokenizer", "dir": str(tmp_path)}, *map(encode, texts)])[1:]
    assert found == [reference.encode(text).ids for text in texts]


@pytest.mark.parametrize(
    ("ranks", "added", "model_type", "cause"),
    [
        (lines(BYTES) + "YWI=\n", {}, "kimi_k25", "line 257 is not a token"),
        (lines(BYTES) + "YQ== 256\n", {}, "kimi_k25", "line 257 repeats"),
        (lines(BYTES) + "YWI= 300\n", {}, "kimi_k25", "the ranks are not 0 to 256"),
        (lines(BYTES[1:]), {}, "kimi_k25", "no token is the byte 0"),
        (lines(BYTES), {"[EOS]": 3}, "kimi_k25", "the added token 3"),
        (lines(BYTES), {}, "llama", "a model other than Kimi"),
    ],
    ids=range(6),
)
def test_broken_files_are_refused(probe, tmp_path, ranks, added, model_type, cause):
    assert cause in probe([write(tmp_path, ranks, added, model_type)])[0]["error"]
