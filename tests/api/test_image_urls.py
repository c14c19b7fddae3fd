"""Remote images come only from listed hosts. Every server here is the test's own, on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
from image_support import Front, data_url, encoded, make_model

from harness import wait_until
from reference.pictures import picture

PIXELS = picture(20, 10)
FILE = encoded(PIXELS)
LIMIT = 5000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls.append(self)
        route, _, argument = self.path[1:].partition("?")
        if route == "held":
            self.server.release.wait(60)
        with suppress(ConnectionError):
            self.send_response({"to": 302, "loop": 307, "missing": 404}.get(route, 200))
            if route in ("to", "loop"):
                self.send_header("Location", unquote(argument) or self.path)
            if route == "large":
                self.send_header("Content-Length", LIMIT + 1)
            self.end_headers()
            self.wfile.write(FILE.ljust(LIMIT + 1) if route in ("large", "unannounced") else FILE)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.release = [], threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("kimi"), "kimi_k25")


@pytest.fixture(scope="module")
def listed():
    with Site() as site:
        yield site


@pytest.fixture(scope="module")
def unlisted():
    with Site() as site:
        yield site
    assert site.calls == []


@pytest.fixture(scope="module")
def front(model, listed, unlisted):
    hosts = f"{listed.host},127.0.0.1,*.localhost:{listed.server_port}"
    flags = ["--image-hosts", hosts, "--max-image-bytes", LIMIT, "--image-fetch-timeout", 60]
    server = Front(model, *flags)
    server.variables = {"http_proxy": unlisted.url, "ALL_PROXY": unlisted.url, "no_proxy": ""}
    with server:
        yield server


def test_by_default_nothing_is_fetched(model, unlisted):
    with Front(model) as front:
        assert "takes only inline images" in front.refusal(unlisted.url + "/cat")


def test_a_listed_host_is_asked_with_no_proxy_and_no_credentials(front, listed):
    for path in ["/cat", "/to?/cat", f"/to?{listed.url}/to?/cat"]:
        assert np.array_equal(front.pixels(listed.url + path), PIXELS)
    assert set(listed.calls[-1].headers) == {"Host", "User-Agent", "Accept"}
    # libcurl itself takes such a name for loopback.
    assert np.array_equal(front.pixels(f"HTTP://A.LocalHost:{listed.server_port}/cat"), PIXELS)


def test_other_hosts_and_schemes_are_refused_and_so_are_redirects_to_them(
    front, listed, unlisted, tmp_path
):
    (tmp_path / "cat.png").write_bytes(FILE)
    for url, cause in [
        (unlisted.url + "/cat", "--image-hosts does not list"),
        (f"http://localhost:{listed.server_port}/cat", "--image-hosts does not list"),
        (f"{unlisted.url}/@{listed.host}/cat", "--image-hosts does not list"),
        (f"http://{listed.host}@{unlisted.host}/cat", "user name or password"),
        (f"ftp://{listed.host}/cat", "not a valid"),
        ((tmp_path / "cat.png").as_uri(), "not a valid"),
    ]:
        assert cause in front.refusal(url)
        message = front.refusal(f"{listed.url}/to?{url}")
        assert "redirects to one that" in message
        assert cause in message


def test_failures_name_their_cause_and_not_the_path(front, listed):
    for route, cause in [
        ("missing", "status 404"),
        ("loop", "more than 5 times"),
        ("large", f"limit of {LIMIT} bytes"),
        ("unannounced", f"limit of {LIMIT} bytes"),
    ]:
        message = front.refusal(f"{listed.url}/{route}")
        assert cause in message
        assert route not in message


def test_a_silent_host_is_given_up(model):
    with (
        Site() as site,
        Front(model, "--image-hosts", site.host, "--image-fetch-timeout", 0.2) as front,
    ):
        assert "--image-fetch-timeout" in front.refusal(site.url + "/held")


def test_a_requests_timeout_ends_its_fetch(front, listed):
    listed.release.clear()
    body = {"prompt": "<|image|>", "images": [listed.url + "/held"], "timeout": 0.1}
    assert front.post("/v1/completions", body).status_code == 504


def test_slow_fetches_hold_up_no_text_and_no_inline_image(front, listed):
    listed.release.clear()
    body = {"prompt": "<|image|>", "images": [listed.url + "/held"]}
    listed.calls.clear()
    with ThreadPoolExecutor(40) as pool:
        routes = ["/tokenize", "/v1/completions"] * 20
        held = [pool.submit(front.post, route, body) for route in routes]
        try:
            wait_until(lambda: len(listed.calls) >= 8, "the fetches to begin", 60)
            front.complete("a")
            front.complete("<|image|>", images=[data_url(FILE)])
            assert not any(future.done() for future in held)
        finally:
            listed.release.set()
        assert {future.result().status_code for future in held} == {200}
