"""Keys and their limits, as the official clients meet them."""

import json

import anthropic
import openai
import pytest
from api_support import anthropic_client, openai_client

from harness import Cluster


@pytest.mark.parametrize("library", [openai, anthropic], ids=lambda library: library.__name__)
def test_a_wrong_key_and_a_spent_allowance(tmp_path, library):
    keys = tmp_path / "keys.json"
    keys.write_text(json.dumps({"keys": [{"name": "a", "key": "right", "requests_per_minute": 1}]}))
    connect = openai_client if library is openai else anthropic_client
    with (
        Cluster("--prefill", 0, "--kv-pages", 64, "--api-keys-file", keys) as cluster,
        connect(cluster) as client,
    ):

        def ask(key):
            keyed = client.with_options(api_key=key)
            api = keyed.chat.completions if library is openai else keyed.messages
            return api.create(model="", max_tokens=1, messages=[{"role": "user", "content": "hi"}])

        with pytest.raises(library.AuthenticationError) as stranger:
            ask("wrong")
        assert stranger.value.response.json()["error"]["type"] == "authentication_error"
        reply = ask("right")
        assert reply.id.endswith(reply._request_id)
        with pytest.raises(library.RateLimitError) as refusal:
            ask("right")
        assert refusal.value.response.json()["error"]["type"] == "rate_limit_error"
        assert 1 <= int(refusal.value.response.headers["Retry-After"]) <= 60
