"""`baton bench` against a scripted server. Delays are only ever checked from below."""

import json
import os
import pty
import signal
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
from scripted import command, report, run, serve, write_trace

from harness import free_port, wait_until

SMALL = ("--rate", "inf", "--input-tokens", 8, "--output-tokens", 2)
ONE = (*SMALL, "--requests", 1)


@contextmanager
def started(url, *flags, stderr=subprocess.PIPE):
    with subprocess.Popen(
        command(url, *flags), stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_role_chunk_is_no_token_and_the_figures_follow_from_the_records():
    def respond(exchange):
        exchange.begin()
        exchange.choice(delta={"role": "assistant", "content": ""})
        for pause in (0.2, 0.05, 0.05):
            time.sleep(pause)
            exchange.choice(delta={"content": "several tokens"})
        exchange.conclude()

    with serve(respond) as server:
        flags = ["--api", "chat", "--rate", 50, "--requests", 9, "--output-tokens", 6]
        (result,) = report(server.url, *flags, "--ttft-limit", 0, "--tpot-limit", 0)["runs"]
        (strict,) = report(server.url, *flags, "--ttft-limit", 199)["runs"]

    records = result["records"]
    for record in records:
        assert record["ttft_ms"] >= 200 and record["e2e_ms"] >= 300
        assert record["e2e_ms"] == pytest.approx(record["end_ms"] - record["arrival_ms"], abs=0.01)
        assert record["tpot_ms"] == pytest.approx(
            (record["e2e_ms"] - record["ttft_ms"]) / 5, abs=0.01
        )
        assert len(record["gaps_ms"]) == 2
    samples = {name: [r[name] for r in records] for name in ("ttft_ms", "tpot_ms", "e2e_ms")}
    samples["gap_ms"] = [gap for record in records for gap in record["gaps_ms"]]
    for name, values in samples.items():
        expected = {f"p{p}": np.percentile(values, p) for p in (50, 90, 95, 99)}
        expected |= {"count": len(values), "mean": np.mean(values), "max": max(values)}
        assert result[name] == pytest.approx(expected, abs=0.01)
    assert result["goodput"] == pytest.approx(9 / result["duration_seconds"])
    assert result["output_tokens_per_second"] == pytest.approx(54 / result["duration_seconds"])
    assert result["cached_share"] is None
    assert strict["goodput"] == 0 < strict["requests_per_second"]


def test_arrivals_do_not_wait_for_replies():
    everyone = threading.Barrier(100)

    def respond(exchange):
        everyone.wait(30)
        exchange.answer()

    with serve(respond) as server:
        (result,) = report(server.url, "--rate", 500, "--output-tokens", 1)["runs"]
    assert result["requests"]["completed"] == result["client"]["peak_concurrency"] == 100
    assert all(record["sent_ms"] >= record["arrival_ms"] for record in result["records"])


def test_the_wait_under_a_cap_counts_as_latency():
    def respond(exchange):
        time.sleep(0.1)
        exchange.answer()

    with serve(respond) as server:
        (result,) = report(server.url, *SMALL, "--requests", 6, "--max-concurrency", 2)["runs"]
    assert (result["client"]["peak_concurrency"], result["client"]["held_back"]) == (2, 4)
    assert result["ttft_ms"]["max"] >= 300
    assert any("--max-concurrency held back 4" in warning for warning in result["warnings"])


def test_a_frozen_client_says_that_it_fell_behind():
    thawed = threading.Event()

    def respond(exchange):
        thawed.wait(30)
        exchange.answer()

    with serve(respond) as server, started(server.url, *ONE, "--json") as process:
        wait_until(lambda: server.seen, "the request")
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        process.send_signal(signal.SIGCONT)
        thawed.set()
        (result,) = json.loads(process.communicate(timeout=30)[0])["runs"]
    assert result["client"]["fell_behind"]
    assert any("fell behind" in warning for warning in result["warnings"])


def test_errors_are_counted_by_kind(tmp_path):
    def streams(*steps):
        def respond(exchange):
            exchange.begin()
            exchange.choice(text="x")
            for step in steps:
                step(exchange)

        return respond

    def hang_up(exchange):
        exchange.close_connection = True

    error = {"error": {"message": "it broke\x1b[2J"}}
    cases = [
        ("completed", lambda e: e.answer()),
        ("rejected", lambda e: e.reply(429, error)),
        ("http_500", lambda e: e.reply(500, error)),
        ("connection", hang_up),
        ("incomplete", streams(hang_up)),
        ("incomplete", streams(lambda e: e.event("[DONE]"), lambda e: e.end())),
        ("stream_error", streams(lambda e: e.event(error), lambda e: e.end())),
        ("malformed", streams(lambda e: e.event("{"), lambda e: e.conclude())),
        ("malformed", lambda e: e.reply(200, {"choices": [{"text": "not streamed"}]})),
    ]
    trace = write_trace(tmp_path, *[(0, 4, index + 1, []) for index in range(len(cases))])
    with serve(lambda exchange: cases[exchange.asked - 1][1](exchange)) as server:
        (result,) = report(server.url, "--trace", trace)["runs"]
        table = run(server.url, "--trace", trace).stdout

    assert [record["outcome"] for record in result["records"]] == [kind for kind, _ in cases]
    counts = result["requests"]
    assert (counts["completed"], counts["rejected"], counts["failed"]) == (1, 1, 7)
    assert result["errors"]["http_500"] == {"count": 1, "example": "it broke\x1b[2J"}
    assert "rejected" not in result["errors"] and result["ttft_ms"]["count"] == 1
    assert "1 completed, 1 rejected (429), 7 failed" in table
    assert "it broke" in table and "\x1b" not in table


def test_a_run_in_which_nothing_completes_fails_after_its_report(tmp_path):
    plot = tmp_path / "plot.svg"
    with serve(lambda exchange: exchange.server.script.over.wait()) as server:
        result = run(server.url, *ONE, "--timeout", 0.2, "--json", "--plot", plot)
    assert result.returncode == 1 and "no request completed" in result.stderr
    (only,) = json.loads(result.stdout)["runs"]
    assert list(only["errors"]) == ["timeout"] and only["ttft_ms"] is None
    assert "No samples" in ElementTree.parse(plot).getroot().itertext()


def test_ctrl_c_reports_what_there_is(tmp_path):
    def respond(exchange):
        exchange.answer() if exchange.asked == 1 else exchange.server.script.over.wait()

    trace = write_trace(tmp_path, (0, 4, 1, []), (0, 4, 2, []), (3_600_000, 4, 1, []))
    flags = ["--trace", trace, "--speedup", "1,2", "--max-concurrency", 1, "--json"]
    with serve(respond) as server, started(server.url, *flags) as process:
        wait_until(lambda: len(server.seen) == 2, "the second request")
        process.send_signal(signal.SIGINT)
        output, log = process.communicate(timeout=30)
    assert process.returncode == 1 and log.endswith("baton: interrupted\n")
    (result,) = json.loads(output)["runs"]
    assert result["interrupted"] and result["requests"]["planned"] == 3
    counts = result["requests"]
    assert (counts["completed"], counts["unfinished"], counts["failed"]) == (1, 1, 0)


def test_a_trace_keeps_its_times_lengths_and_shared_blocks(tmp_path):
    trace = write_trace(
        tmp_path, (1000, 40, 1, [7, 8, 9]), (3000, 35, 2, [7, 8, 5]), (9000, 4, 3, [7])
    )
    with serve() as server:
        flags = ["--speedup", 20, "--requests", 2, "--block-tokens", 16, "--vocab-size", 50_000]
        (result,) = report(server.url, "--trace", trace, *flags)["runs"]
    assert [record["arrival_ms"] for record in result["records"]] == [0, 100]
    first, second = sorted((seen.body["prompt"] for seen in server.seen), key=len, reverse=True)
    assert (len(first), len(second)) == (40, 35)
    assert first[:32] == second[:32] and first[32] != second[32]


def test_a_seed_repeats_a_load_and_a_sweep_never_repeats_a_prompt():
    with serve() as server:

        def prompts(*flags):
            server.seen.clear()
            load = ["--requests", 5, "--input-tokens", "20-30", "--output-tokens", 1]
            assert run(server.url, *load, "--rate", "500,1000", *flags).returncode == 0
            return {tuple(seen.body["prompt"]) for seen in server.seen}

        seeded = prompts("--seed", 3)
        assert len(seeded) == 10 and prompts("--seed", 3) == seeded
        assert not prompts() & prompts()


def test_what_each_api_sends():
    common = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0}
    with serve() as server:
        run(server.url, *ONE, env={"BATON_API_KEY": "from-env"})
        run(server.url + "/v1/", *ONE, "--api", "text", "--model", 'a"b', "--api-key", "flag")
        extra = '{"ignore_eos": null, "top_k": 3}'
        url = server.url + "/base/chat/completions?version=1"
        shown = report(url, *ONE, "--api", "chat", "--extra-body", extra)["url"]
    tokens, text, chat = server.seen
    assert (tokens.path, tokens.authorization) == ("/v1/completions", "Bearer from-env")
    assert [0 <= token < 256 for token in tokens.body.pop("prompt")] == [True] * 8
    assert tokens.body == {**common, "model": "first", "max_tokens": 2, "ignore_eos": True}
    assert (text.path, text.authorization) == ("/v1/completions", "Bearer flag")
    assert text.body["model"] == 'a"b' and len(text.body["prompt"].split()) == 8
    assert (chat.path, chat.authorization) == ("/base/chat/completions?version=1", None)
    assert len(chat.body.pop("messages")[0]["content"].split()) == 8
    assert chat.body == {**common, "model": "first", "max_completion_tokens": 2, "top_k": 3}
    assert shown == server.url + "/base"


def test_https_needs_a_trusted_certificate(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serve(tls=context) as server:
        refused = run(server.url, *ONE)
        assert refused.returncode == 1 and "--ca-file" in refused.stderr and not server.seen
        (result,) = report(server.url, *SMALL, "--requests", 5, "--ca-file", certificate)["runs"]
    assert result["requests"]["completed"] == 5


def test_progress_is_a_live_line_only_on_a_terminal():
    with serve() as server:
        piped = run(server.url, *ONE).stderr
        ours, theirs = pty.openpty()
        with started(server.url, *ONE, stderr=theirs) as process:
            process.communicate(timeout=30)
        shown = b""
        while not shown.endswith(b"\n"):
            shown += os.read(ours, 4096)
        os.close(ours)
        os.close(theirs)
    assert "0/1 completed" in piped and "1/1 completed" in piped and "\x1b" not in piped
    assert shown.count(b"\n") == 1 and b"1/1 completed" in shown.split(b"\r")[-2]


@pytest.mark.parametrize(("rates", "curves"), [("200", 7), ("400,200", 15)])
def test_the_plot_is_one_svg_that_keeps_names_as_text(tmp_path, rates, curves):
    plot, name = tmp_path / "plot.svg", "<b>&'\""
    with serve() as server:
        flags = ["--rate", rates, "--requests", 5, "--output-tokens", 3, "--model", name]
        result = run(server.url, *flags, "--plot", plot)
    assert ("GOODPUT" in result.stdout) == ("," in rates)
    svg = ElementTree.parse(plot).getroot()
    assert name in svg.itertext() and "Time to first token (ms)" in svg.itertext()
    lines = svg.findall(".//{*}polyline")
    assert len(lines) == curves
    for line in lines:
        points = np.array([point.split(",") for point in line.get("points").split()], float)
        assert len(points) >= 2 and (np.diff(points[:, 0]) > 0).all()
        assert ((points >= 0) & (points <= [400, 300])).all()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rate", "0"], "--rate: '0'"),
        (["--rate", "nan"], "--rate: 'nan'"),
        (["--rate", "1,inf"], "inf cannot be part of a sweep"),
        (["--input-tokens", "9-3"], "--input-tokens: '9-3'"),
        (["--prefix-tokens", 513], "--prefix-tokens 513 is more than"),
        (["--speedup", 2], "need --trace"),
        (["--trace", os.devnull, "--rate", 2], "do not go with --trace"),
        (["--trace", __file__], f"{__file__}: line 1: invalid JSON"),
        (["--extra-body", '{"stream": false}'], "--extra-body: stream cannot"),
        (["--api-key", "a\r\nb"], "printable ASCII"),
        (["--plot", f"{os.devnull}/plot.svg"], "cannot write"),
        (["--records"], "needs --json"),
    ],
)
def test_bad_flags_are_named_before_anything_is_sent(flags, cause):
    with serve() as server:
        result = run(server.url, *flags)
    assert (result.returncode, result.stdout, server.seen) == (1, "", [])
    assert cause in result.stderr


def test_a_limit_that_is_no_number_does_not_parse():
    with serve() as server:
        result = run(server.url, "--ttft-limit", "nan")
    assert (result.returncode, result.stdout, server.seen) == (2, "", [])
    assert "--ttft-limit" in result.stderr


def test_a_server_that_cannot_be_used_is_named_at_once():
    nowhere = f"127.0.0.1:{free_port()}"
    result = run(f"http://user:secret@{nowhere}", "--model", "m")
    assert f"cannot reach http://{nowhere}/v1" in result.stderr and "secret" not in result.stderr
    assert "must be http or https" in run(f"ftp://{nowhere}").stderr
    with serve() as server:
        server.listing = (401, {"error": {"message": "who?"}})
        assert "status 401: who?; check --api-key" in run(server.url).stderr
        server.listing = (200, {"data": []})
        assert "or give --model" in run(server.url).stderr
        assert run(server.url, *ONE, "--model", "m").returncode == 0
