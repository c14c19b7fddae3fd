import json
import os
import random
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

WORDS = """the of and to in is that for it with as was on be at by this had not are but from or
    have an they which one you were her all she there would their we him been has when who will
    Hello WORLD don't I'M we'LL they've it's 'ſ camelCaseName snake_case naïve Straße İstanbul
    ΟΔΟΣ привет мир مرحبا שלום नमस्ते สวัสดี ﬁne ǅ Ⅻ ① ½ x² ＡＢＣ ㍿ ﷺ Å Ω 3.14159 1234567890 ٣٤٥
    2024-02-29 https://example.com/a?b=c#d ▁ ▁▁x Ġ <0x41> <s </ <| |>""".split()  # noqa: SIM905
CODE = [
    "def f(x):\n    return x ** 2\n",
    "\tif (a != b) {\r\n\t\treturn -1;\r\n\t}",
    '{"key": [1, 2.5e-3, null], "s": "\\u00e9"}',
    "for(int i=0;i<10;++i)std::cout<<i<<'\\n';",
    "<!-- ... --> ==> ###\n\n\n",
]
EMOJI = ["🙂", "👍🏽", "👨‍👩‍👧‍👦", "🇯🇵", "❤️", "1️⃣", "🫠"]
SPACES = " \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff"
# Controls, Latin, combining marks, Greek and Cyrillic, Hangul letters, kana, Han, Hangul
# syllables, pictographs, rare Han.
RANGES = [
    (0x00, 0x7F),
    (0xA0, 0x24F),
    (0x300, 0x36F),
    (0x370, 0x4FF),
    (0x1100, 0x11FF),
    (0x3000, 0x30FF),
    (0x4E00, 0x4E80),
    (0xAC00, 0xAC80),
    (0x1F300, 0x1F64F),
    (0x20000, 0x20100),
]


def fragment(rng, extra):
    kind = rng.randrange(10)
    if kind < 3:
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 4)))
    if kind == 3:
        return rng.choice(CODE + EMOJI)
    if kind == 4:
        return rng.choice(" \n\t") * rng.choice([1, 1, 2, 3, 4, 9, 33])
    if kind == 5:
        return "".join(rng.choices(SPACES, k=rng.randint(1, 3)))
    if kind == 6 and extra:
        return rng.choice(["", " "]) + rng.choice(extra) + rng.choice(["", " "])
    low, high = rng.choice(RANGES)
    return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 6)))


@pytest.fixture(scope="session")
def varied_strings():
    """Makes `count` strings from a seed, with the `extra` strings mixed into them."""

    def make(seed, count, extra=()):
        rng = random.Random(seed)
        return ["", " "] + [
            "".join(fragment(rng, extra) for _ in range(rng.randint(1, 8)))
            for _ in range(count - 2)
        ]

    return make


@pytest.fixture(scope="session")
def probe():
    """Runs requests through probe.cc. A failed one is answered {"error": message}."""
    program = ROOT / os.environ.get("BATON_BUILD_DIR", "build") / "testbin" / "text_probe"

    def ask(requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        done = subprocess.run(
            [program], input=lines.encode(), stdout=subprocess.PIPE, timeout=120, check=True
        )
        replies = [json.loads(line) for line in done.stdout.splitlines()]
        return [reply.get("result", reply) for reply in replies]

    return ask


@pytest.fixture(scope="session")
def download():
    """Gives the folder of a published model's tokenizer, or skips the test."""
    from huggingface_hub import hf_hub_download

    def fetch(model, *more):
        try:
            for name in ["config.json", "tokenizer_config.json", "tokenizer.json", *more]:
                path = hf_hub_download(model, name)
        except Exception as error:
            pytest.skip(f"cannot download {model}: {error}")
        return Path(path).parent

    return fetch
