"""The text that tests/fixtures/drafts was trained on.

A legend picks one of four symbols for each letter. Entries follow, each a letter, its symbol and a
separator: "QbW7...:aC,bF dN;". A drafter can tell an entry's symbol only by attending to earlier
text, so it needs the prompt's draft KV. Separators are drawn evenly, so it often misses those.
"""

import random
import string

LETTERS = "abcdefghijkl"
SYMBOLS = string.ascii_uppercase + "mnopqrstuvwxyz01234567"
CHOICES = len(SYMBOLS) // len(LETTERS)
SEPARATORS = " ,;"
# The target answers the first with the second, whose characters span tokens.
CUE, SPLIT_TEXT = "Say it:", "猫 é雨🙂x"


def text(length: int, seed: int = 0) -> list[int]:
    """A legend and entries, cut to `length` tokens. Other arguments give another legend."""
    rng = random.Random(f"{length} {seed}")
    picks = [rng.randrange(CHOICES) for _ in LETTERS]
    symbols = [SYMBOLS[CHOICES * letter + pick] for letter, pick in enumerate(picks)]
    result = "".join(rng.sample(symbols, len(symbols))) + ":"
    letter = rng.randrange(len(LETTERS))
    while len(result) < length:
        result += LETTERS[letter] + symbols[letter] + rng.choice(SEPARATORS)
        letter = (letter + 1 + picks[letter] % 2) % len(LETTERS)
    return list(result[:length].encode())
