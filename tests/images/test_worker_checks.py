"""A worker does not take a router's word for an image's size."""

import shutil

import pytest

from harness import FIXTURES
from harness.fleet import Fleet
from images.support import IMAGES

grpc = pytest.importorskip("grpc")
pytestmark = pytest.mark.skipif(not shutil.which("protoc"), reason="needs protoc")

GOOD = {"first_token": 1, "tokens": 4, "width": 24, "height": 20, "pixels": bytes(3 * 24 * 20)}
BAD = [
    ({"pixels": b"abc"}, "3 bytes are not 24 by 20 pixels"),
    ({"tokens": 3}, "it fills 4 tokens, not 3"),
    ({"width": 0}, "resizes no image to 0 by 20"),
    ({"width": 2**31 - 1}, "resizes no image to"),
    ({"first_token": 5}, "outside the prompt"),
    ({"first_token": -1}, "outside the prompt"),
    ({"first_token": 2**31 - 1}, "outside the prompt"),
]


def generate(fleet, *images):
    from api.image_support import messages

    address = f"127.0.0.1:{fleet.members['decode-0'].port}"
    sampling = {"top_p": 1, "repetition_penalty": 1}
    request = {"prompt": [1] * 8, "max_tokens": 2, "sampling": sampling, "images": images}
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_stream("/baton.v1.Decode/Generate")
        replies = call(messages()["DecodeRequest"](request=request).SerializeToString(), timeout=60)
        return [token for r in replies for token in messages()["DecodeEvent"].FromString(r).tokens]


def refusal(fleet, *images):
    with pytest.raises(grpc.RpcError) as caught:
        generate(fleet, *images)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    return caught.value.details()


def test_sizes_and_places_are_checked_again():
    with Fleet(prefills=0, model=IMAGES / "kimi") as fleet:
        for change, cause in BAD:
            assert cause in refusal(fleet, GOOD | change)
        assert "out of order" in refusal(fleet, GOOD, GOOD)
        assert len(generate(fleet, GOOD)) == 2


def test_a_text_model_takes_none():
    with Fleet(prefills=0, model=FIXTURES / "qwen3") as fleet:
        assert "takes none" in refusal(fleet, GOOD)
