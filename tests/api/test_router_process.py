"""baton-router as a program: start-up, health, unusual models, and shutdown."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from api_support import (
    CHAT,
    COMPLETIONS,
    body_for,
    copy_model,
    edit_json,
    endless_body,
    send_without_reading,
    wait_for_requests,
)

from harness import BIN, DEVICE, FIXTURES, Cluster, free_port, wait_until


class Pair(Cluster):
    """A router and one decode worker, started by hand. The flags are the router's."""

    pages = 13_000
    max_running = 8

    def launch(self):
        self.worker_port = free_port()
        decode = f"127.0.0.1:{self.worker_port}"
        self.router = self.spawn(
            "baton-router", *self.router_flags(), "--decode", decode, *self.flags
        )
        self.start_worker()

    def start_worker(self):
        flags = ["--port", self.worker_port, "--device", DEVICE, "--drain-timeout", 0]
        flags += ["--page-size", 16, "--kv-pages", self.pages, "--max-running", self.max_running]
        self.decode = self.spawn("baton-decode", "--model", self.model, *flags)

    def serving(self, service):
        """grpc.health.v1's Check, whose messages have one field each."""
        with grpc.insecure_channel(self.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            reply = check(bytes([0x0A, len(service)]) + service.encode(), timeout=30)
        return {b"\x08\x01": True, b"\x08\x02": False}[reply]

    def assert_ready(self, ready):
        wait_until(lambda: self.healthy() == ready, "/health to change")
        assert self.serving("baton.v1.Inference") == ready
        assert self.serving("")


@pytest.fixture
def model(tmp_path):
    return copy_model(tmp_path)


def refusal(server, route, body, status=400):
    response = server.post(route, body)
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def run_router(*changes):
    flags = {"--model": FIXTURES / "qwen3", "--http-port": 0, "--grpc-port": 0}
    flags |= {"--decode": f"127.0.0.1:{free_port()}"} | dict([changes])
    command = [BIN / "baton-router", *(str(word) for flag in flags.items() for word in flag)]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_port_in_use_is_named(flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_router(flag, port)
    assert result.returncode == 1
    assert f"{flag} {port}" in result.stderr


@pytest.mark.parametrize(
    ("flag", "value", "code"),
    [("--model", "no-such", 1), ("--chat-template", "no-such", 1), ("--decode", "no-port", 2)],
)
def test_a_bad_flag_is_named(flag, value, code):
    result = run_router(flag, value)
    assert result.returncode == code
    assert value in result.stderr


def test_without_a_tokenizer_only_token_ids_are_served(model):
    (model / "tokenizer.json").unlink()
    with Pair(model=model) as server:
        reply = server.complete([1, 2], max_tokens=3, ignore_eos=True, logprobs=2, model=str(model))
        (choice,) = reply["choices"]
        assert choice["text"] == ""
        assert choice["logprobs"]["tokens"] == [f"token_id:{i}" for i in choice["token_ids"]]
        assert len(choice["token_ids"]) == 3
        for route in (COMPLETIONS, CHAT):
            assert "tokenizer.json" in refusal(server, route, body_for(route))
        assert "tokenizer.json" in refusal(server, COMPLETIONS, {"prompt": [1], "stop": "a"})
        assert "no tokenizer.json" in server.log()


def test_without_a_template_only_chat_is_refused(model):
    (model / "chat_template.jinja").unlink()
    with Pair(model=model) as server:
        assert server.complete("the", temperature=0)["choices"][0]["text"]
        assert "--chat-template" in refusal(server, CHAT, body_for(CHAT))


def test_own_template_its_variables_and_special_tokens(model, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text("{{ raise_exception(why) if why }}{{ mark }}{{ messages[0].content }}")
    processor = json.loads((model / "tokenizer.json").read_text())["post_processor"]
    processor["single"].insert(0, {"SpecialToken": {"id": "bos", "type_id": 0}})
    processor["special_tokens"]["bos"] = {"id": "bos", "ids": [256], "tokens": ["<|endoftext|>"]}
    edit_json(model / "tokenizer.json", post_processor=processor)
    fields = {"max_tokens": 1, "return_token_ids": True}
    with Pair("--chat-template", template, model=model) as server:
        chat = server.chat("a", chat_template_kwargs={"mark": ">"}, **fields)
        assert chat["prompt_token_ids"] == list(b">a")
        assert server.complete("a", **fields)["choices"][0]["prompt_token_ids"] == [256, *b"a"]
        body = body_for(CHAT, chat_template_kwargs={"why": "not today"})
        assert "not today" in refusal(server, CHAT, body)


def test_defaults_and_limits_come_from_the_worker(model):
    edit_json(model / "generation_config.json", do_sample=True, temperature=3.0, top_k=1)
    server = Pair(model=model)
    server.pages = 8
    with server:
        assert "--kv-pages" in refusal(server, COMPLETIONS, {"prompt": "a" * 200})
        default, greedy, wide = (
            server.chat("a", ignore_eos=True, seed=1, **fields)
            for fields in ({}, {"temperature": 0}, {"top_k": 0})
        )
        assert default["choices"] == greedy["choices"] != wide["choices"]
        assert 112 <= default["usage"]["total_tokens"] <= 128


def test_a_killed_worker_gives_errors_until_it_is_back(model):
    with Pair("--failover-timeout", 0.2, model=model) as server:
        server.assert_ready(True)
        streamed = server.post(COMPLETIONS, endless_body() | {"stream": True}, stream=True)
        with send_without_reading(server, COMPLETIONS, endless_body()) as unstreamed:
            wait_for_requests(server, 2)
            server.decode.kill()
            assert unstreamed.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 503"
        *chunks, last = (json.loads(e[6:]) for e in streamed.content.split(b"\n\n") if e)
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
        assert "decode worker" in last["error"]["message"]

        server.assert_ready(False)
        assert "no decode worker" in refusal(server, CHAT, body_for(CHAT, stream=True), 503)
        server.decode.wait()
        server.start_worker()
        server.assert_ready(True)
        assert server.complete("the", temperature=0)["choices"][0]["text"]


def test_draining_lets_a_request_finish(model):
    server = Pair(model=model)
    server.max_running = 1
    with server, ThreadPoolExecutor() as pool:
        # The endless request keeps the other one waiting for as long as the test needs.
        with send_without_reading(server, COMPLETIONS, endless_body()):
            wait_for_requests(server, 1)
            waiting = pool.submit(server.chat, "Say it:", temperature=0)
            wait_for_requests(server, 2)
            server.router.send_signal(signal.SIGINT)
            server.assert_ready(False)
            assert "shutting down" in refusal(server, CHAT, body_for(CHAT), 503)
        assert waiting.result()["choices"][0]["message"]["content"] == "猫 é雨🙂x"
        assert server.router.wait(30) == 0


def test_the_drain_timeout_ends_a_request_with_an_error(model):
    with Pair("--drain-timeout", 0.2, model=model) as server:
        events = server.stream(CHAT, endless_body(CHAT))
        next(events)
        server.router.terminate()
        assert "shut down" in list(events)[-1]["error"]["message"]
        assert server.router.wait(30) == 0
