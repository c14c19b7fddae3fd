"""Tells the user what a long benchmark is doing, apart from its results."""

import sys
import time


def note(text: str) -> None:
    print(f"[{time.strftime('%H:%M:%S')}] {text}", file=sys.stderr, flush=True)
