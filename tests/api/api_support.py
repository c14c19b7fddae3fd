"""Helpers for the API tests."""

import json
import shutil
import socket
from pathlib import Path
from typing import Any

import anthropic
import openai

from harness import FIXTURES, Cluster, wait_until

Json = dict[str, Any]

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
MESSAGES = "/v1/messages"
CONTEXT = 200_000
# With no end of sequence, a request for this many tokens outlasts any test.
ENDLESS = 190_000
IM_START, IM_END = 257, 258


def copy_model(folder: Path) -> Path:
    """A copy of the byte-level test model, with a context of CONTEXT tokens."""
    model = folder / "model"
    shutil.copytree(FIXTURES / "qwen3", model)
    edit_json(model / "config.json", max_position_embeddings=CONTEXT)
    return model


def edit_json(path: Path, **fields: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def body_for(route: str, text: str = "the", **fields: object) -> Json:
    """A greedy request to either route."""
    prompt = (
        {"messages": [{"role": "user", "content": text}]} if route == CHAT else {"prompt": text}
    )
    return {**prompt, "temperature": 0, **fields}


def endless_body(route: str = COMPLETIONS) -> Json:
    return body_for(route, max_tokens=ENDLESS, ignore_eos=True)


def text_of(choice: Json) -> str:
    message = choice.get("message") or choice.get("delta")
    text: str = message["content"] if message else choice["text"]
    return text


def send_without_reading(cluster: Cluster, route: str, body: Json) -> socket.socket:
    content = json.dumps(body).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(content)}\r\n\r\n"
    connection = socket.create_connection(("127.0.0.1", cluster.http_port), timeout=30)
    connection.sendall(head.encode() + content)
    return connection


def wait_for_requests(cluster: Cluster, count: int) -> None:
    wait_until(lambda: cluster.worker("decode")["requests"] == count, f"{count} live requests")


def openai_client(cluster: Cluster) -> openai.OpenAI:
    """It checks each reply against its own types, and hides no error behind a retry."""
    return openai.OpenAI(
        base_url=cluster.url + "/v1",
        api_key="none",
        max_retries=0,
        _strict_response_validation=True,
    )


def anthropic_client(cluster: Cluster) -> anthropic.Anthropic:
    """As openai_client. Without a timeout of its own, it refuses a large max_tokens."""
    return anthropic.Anthropic(
        base_url=cluster.url,
        api_key="none",
        max_retries=0,
        timeout=60,
        _strict_response_validation=True,
    )
