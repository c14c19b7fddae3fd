"""Records transformers' continuations of twenty prompts on a real model, for the tests.

Run `python -m reference.record_real_model` in tests/, with torch and transformers 5.17.
"""

from pathlib import Path

from transformers import AutoTokenizer

from reference import continuations

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "smollm2-135m-instruct.jsonl"

TEXTS = [
    "The",
    "The capital of France is",
    "Once upon a time, in a village at the foot of a mountain,",
    "def fibonacci(n):\n    if n < 2:\n        return n\n",
    "#include <stdio.h>\n\nint main(void) {\n",
    "SELECT name, COUNT(*) FROM orders",
    '{"name": "lamp", "price": 19.5, "tags": [',
    "1, 1, 2, 3, 5, 8, 13, 21,",
    "Le chat dort sur le canapé pendant que",
    "今天天气很好，我们一起去",
    "Привет! Как у тебя",
    "Best trip ever 🎉🏖️😎 we went to",
    "a    b\t\tc\n\n\n   d      ",
    " ".join(f"Room {n} holds {n * 7 % 23} boxes." for n in range(1, 50)) + " Room 12 holds",
]
CHATS = [
    ["Why is the sky blue?"],
    ["What is 17 + 26?"],
    ["Write a haiku about rain."],
    ["Translate to German: Good morning, how are you?"],
    ["Write a Python function that reverses a string."],
    ["Name a large animal.", "The elephant.", "Where does it live?"],
]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompts = list(TEXTS)
    for chat in CHATS:
        turns = [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(chat)]
        prompts.append(
            tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        )
    cases = continuations.record(MODEL, [tokenizer.encode(prompt) for prompt in prompts], 24)
    continuations.save(
        [{"prompt": prompt, **case} for prompt, case in zip(prompts, cases, strict=True)], OUTPUT
    )


if __name__ == "__main__":
    main()
