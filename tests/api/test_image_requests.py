"""Images in each API: where they land in the prompt, what is refused, and which worker is asked."""

import base64
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import requests
from api_support import CHAT, COMPLETIONS, IM_END, IM_START, MESSAGES, anthropic_client
from image_support import (
    CLOSER,
    OPENER,
    PLACEHOLDER,
    VIDEO,
    Front,
    RecordingWorker,
    data_url,
    encoded,
    make_model,
    messages,
    pixels_of,
)

from harness import wait_until
from reference.pictures import picture

# MiniMax's processor leaves these as they are, and gives them 6 and 4 tokens.
WIDE, SQUARE = picture(84, 56), picture(56, 56)
FILES = [encoded(WIDE), encoded(SQUARE)]
URLS = [data_url(file) for file in FILES]


def span(tokens):
    return [OPENER, *[PLACEHOLDER] * tokens, CLOSER]


def turn(role, *ids):
    return [IM_START, *f"{role}:".encode(), *ids, IM_END]


PROMPT = turn("user", *b"a", *span(6), *b"bc", *span(4))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("minimax"), "minimax_m3_vl", preprocessor_config={})


@pytest.fixture(scope="module")
def front(model):
    with Front(model, "--max-images", 3) as running:
        yield running


def check(request, prompt):
    assert list(request.prompt[: len(prompt)]) == prompt
    begins = [at + 1 for at, token in enumerate(prompt) if token == OPENER]
    spans = [(image.first_token, image.tokens) for image in request.images]
    assert spans == list(zip(begins, [6, 4], strict=True))
    for image, pixels in zip(request.images, [WIDE, SQUARE], strict=True):
        assert np.array_equal(pixels_of(image), pixels)


def text(words):
    return {"type": "text", "text": words}


def part(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


def block(file):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file).decode()}
    return {"type": "image", "source": source}


def user(*content):
    return {"messages": [{"role": "user", "content": list(content)}], "max_tokens": 2}


def test_openai_parts(front):
    bare = {"type": "image_url", "image_url": URLS[1]}
    body = user(text("a"), part(URLS[0]), text("b"), text("c"), bare)
    assert front.post(CHAT, body).json()["usage"]["prompt_tokens"] == len(PROMPT)
    check(front.recorder.requests[-1], PROMPT)
    assert front.post("/tokenize", body).json()["tokens"] == PROMPT


def test_anthropic_blocks(front):
    by_url = {"type": "image", "source": {"type": "url", "url": URLS[1]}}
    turns = [{"role": "user", "content": c} for c in ("a", [block(FILES[0]), text("bc"), by_url])]
    client = anthropic_client(front).messages
    client.create(model=front.model, messages=turns, max_tokens=2)
    check(front.recorder.requests[-1], PROMPT)
    assert client.count_tokens(model=front.model, messages=turns).input_tokens == len(PROMPT)


def test_anthropic_messages_of_one_turn_stay_apart_beside_an_image(front):
    contents = ["a", [text("b"), block(FILES[0])], "c", "d", [block(FILES[1])]]
    turns = [{"role": "user", "content": content} for content in contents]
    anthropic_client(front).messages.create(model=front.model, messages=turns, max_tokens=2)
    check(front.recorder.requests[-1], turn("user", *b"a\nb", *span(6), *b"c\nd", *span(4)))


def test_images_in_a_tool_result(front):
    use = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "is_error": True}
    turns = [
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result | {"content": [block(FILES[0])]}, block(FILES[1])]},
    ]
    anthropic_client(front).messages.create(model=front.model, messages=turns, max_tokens=2)
    prompt = turn("assistant", *b"{}") + turn("tool", *b"Error: ", *span(6))
    check(front.recorder.requests[-1], prompt + turn("user", *span(4)))


def test_grpc(front):
    images = [{"data": FILES[0]}, {"url": URLS[1]}]
    parts = [{"text": "a"}, {"image": images[0]}, {"text": "bc"}, {"image": images[1]}]
    with grpc.insecure_channel(front.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:

        def generate(**fields):
            request = messages()["GenerateRequest"](**fields).SerializeToString()
            list(channel.unary_stream("/baton.v1.Inference/Generate")(request, timeout=60))
            return front.recorder.requests[-1]

        check(generate(chat={"messages": [{"role": "user", "parts": parts}]}), PROMPT)
        check(generate(text="<|image|><|image|>", images=images), span(6) + span(4))
        words = generate(chat={"messages": [{"role": "user", "parts": parts[::2]}]})
        assert list(words.prompt) == turn("user", *b"a\nbc")
        with pytest.raises(grpc.RpcError, match="cannot be sent with content"):
            generate(chat={"messages": [{"role": "user", "parts": parts, "content": "a"}]})


@pytest.mark.parametrize(
    "prompt",
    ["a<|image|><|image|>", [97, PLACEHOLDER, PLACEHOLDER], [97, *span(6), *span(4)]],
    ids=["text", "ids", "expanded"],
)
def test_completions(front, prompt):
    front.complete(prompt, images=URLS)
    check(front.recorder.requests[-1], [97, *span(6), *span(4)])


@pytest.mark.parametrize("prompt", ["a<|image|>b", [97, PLACEHOLDER, 98], [97, *span(4), 98]])
def test_offsets_point_into_the_echoed_text(front, prompt):
    body = {"prompt": prompt, "images": URLS[1:], "echo": True, "logprobs": 0}
    (choice,) = front.post(COMPLETIONS, body).json()["choices"]
    offsets = choice["logprobs"]["text_offset"]
    assert len(offsets) == len(span(4)) + 3
    assert [choice["text"][at:] for at in offsets[-2:]] == ["ba", "a"]


def test_text_that_spells_a_placeholder_stays_text(front):
    body = user(text("<|image|><|video|>"), part(URLS[1]))
    expected = turn("user", *b"<|image|><|video|>", *span(4))
    assert front.post("/tokenize", body).json()["tokens"] == expected
    body = user(text("<|image|>"), part(URLS[1])) | {"allow_control_tokens": True}
    assert "2 image placeholders" in front.error(CHAT, body)


def test_every_choice_and_a_failover_carry_the_images(front):
    front.recorder.requests.clear()
    front.recorder.failures = 1
    front.complete([PLACEHOLDER] * 2, images=URLS, n=3)
    assert sorted(request.resumed_tokens for request in front.recorder.requests) == [0, 0, 0, 1]
    for request in front.recorder.requests:
        check(request, span(6) + span(4))


AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
SYSTEM = {"messages": [{"role": "system", "content": [part(URLS[0])]}]}


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        (CHAT, user(AUDIO), "audio is not supported"),
        (CHAT, user({"type": "video_url", "video_url": {"url": "x"}}), "video is not supported"),
        (MESSAGES, user({"type": "video"}), "video is not supported"),
        (CHAT, user(*[part("data:,")] * 4), "too many images: 4, and the limit is 3"),
        (MESSAGES, user(block(FILES[0]), block(FILES[1][:99])), "(2 of 2): it is a corrupt PNG"),
        (CHAT, user({"type": "image_url", "image_url": {}}), "image_url.url is required"),
        (CHAT, SYSTEM, "only for the roles user and tool"),
        (CHAT, user(text("a")) | {"images": URLS}, "images is only for a plain prompt"),
        (COMPLETIONS, {"prompt": "a", "images": URLS[:1]}, "0 image placeholders"),
        (COMPLETIONS, {"prompt": "<|image|>"}, "for 0 images"),
        (COMPLETIONS, {"prompt": span(5), "images": URLS[:1]}, "5 image placeholders"),
        (COMPLETIONS, {"prompt": [VIDEO]}, "video or audio"),
        (COMPLETIONS, {"prompt": [PLACEHOLDER, 999], "images": URLS[:1]}, "the token id 999"),
        ("/tokenize", user(part("data:,")), "it is empty"),
    ],
)
def test_refusals_name_the_cause(front, route, body, cause):
    assert cause in front.error(route, body)


def test_a_text_model_refuses_images(cluster):
    for route, body in (CHAT, user(part(URLS[0]))), (MESSAGES, user(block(FILES[0]))):
        response = cluster.post(route, body)
        assert response.status_code == 400
        assert "this model takes only text" in response.text


def test_large_files_pass_up_to_their_own_limit(front):
    limit = 20 << 20
    assert np.array_equal(front.pixels(FILES[0].ljust(limit, b"\0")), WIDE)
    assert "--max-image-bytes" in front.refusal(FILES[0].ljust(limit + 1, b"\0"))


def test_the_room_for_images_is_not_for_other_values(front):
    body = b'{"prompt": [' + b"0," * (8 << 20) + b"0]}"
    response = requests.post(front.url + COMPLETIONS, data=body, timeout=60)
    assert response.status_code == 400
    assert "bytes outside its strings" in response.text


def test_running_requests_share_a_limit_on_their_images(model):
    body = {"prompt": [PLACEHOLDER], "images": [data_url(encoded(np.zeros((672, 672), np.uint8)))]}
    with Front(model, "--image-memory-mib", 1) as front, ThreadPoolExecutor(1) as pool:
        front.recorder.running.clear()
        try:
            alone = pool.submit(front.post, COMPLETIONS, body)
            wait_until(lambda: front.recorder.requests, "the first request", 60)
            refused = front.post(COMPLETIONS, body)
        finally:
            front.recorder.running.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert "--image-memory-mib" in refused.text
        assert alone.result().status_code == 200
        wait_until(lambda: front.post(COMPLETIONS, body).ok, "the memory to be freed", 60)


def test_images_are_counted(front):
    def counts():
        page = requests.get(front.url + "/metrics", timeout=60).text
        values = dict(line.rsplit(" ", 1) for line in page.splitlines())
        names = ["images_total", "image_tokens_total", "image_seconds_count"]
        return np.array([float(values[f"baton_router_{name}"]) for name in names])

    before = counts()
    front.complete([PLACEHOLDER] * 2, images=URLS)
    front.complete("a")
    assert list(counts() - before) == [2, 10, 1]


def test_images_go_only_to_workers_that_take_them(model):
    workers = [RecordingWorker(2, 5000), RecordingWorker(3, 0), RecordingWorker(3, 5)]
    with Front(model, workers=workers) as front:
        front.complete([PLACEHOLDER], images=URLS[1:], n=4)
        assert [len(worker.requests) for worker in workers] == [0, 0, 4]
        assert "no worker takes an image of 6 tokens" in front.refusal(FILES[0])
    with Front(model, workers=[RecordingWorker(2)]) as front:
        response = front.post(COMPLETIONS, {"prompt": [PLACEHOLDER], "images": URLS[:1]})
        assert (response.status_code, response.json()["error"]["code"]) == (503, "workers_too_old")
