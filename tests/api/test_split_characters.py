"""Characters that span tokens, the first of them across the hand-off, on both APIs."""

import pytest
from api_support import CHAT, MESSAGES, text_of
from scripted_model import SPLIT_TEXT, make_scripted_model

from harness import Cluster


@pytest.mark.parametrize("draft", ["none", "ngram"])
def test_every_event_holds_whole_characters(tmp_path, draft):
    flags = ["--local-prefill-tokens", 0, "--kv-pages", 64, "--draft", draft]
    if draft != "none":
        flags += ["--draft-budget", "fixed"]
    # The prompt holds the answer, for the drafter to copy.
    messages = [{"role": "user", "content": f"Once:{SPLIT_TEXT} Again:"}]
    body = {"messages": messages, "max_tokens": 20, "temperature": 0}
    with Cluster(*flags, model=make_scripted_model(tmp_path / "model")) as cluster:
        assert text_of(cluster.post(CHAT, body).json()["choices"][0]) == SPLIT_TEXT
        assert cluster.post(MESSAGES, body).json()["content"][0]["text"] == SPLIT_TEXT
        chunks = [text_of(chunk["choices"][0]) for chunk in cluster.stream(CHAT, body)]
        events = [e for e in cluster.stream(MESSAGES, body) if e["type"] == "content_block_delta"]
        assert "".join(chunks) == "".join(e["delta"]["text"] for e in events) == SPLIT_TEXT
        decode = cluster.worker("decode")
        assert decode["kv_bytes_received"] > 0
        assert (decode["drafts_accepted"] > 0) == (draft != "none")
