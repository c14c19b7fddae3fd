"""Workers get the pixels that Pillow and the model's processor make of a file."""

import base64
import hashlib
import io
import struct
import subprocess
import zlib
from urllib.parse import quote

import numpy as np
import pytest
from image_support import PLACEHOLDER, RESIZED, Front, data_url, encoded, make_model, pixels_of
from PIL import Image, ImageOps

from harness import BIN
from reference.pictures import picture

RGB = Image.fromarray(picture(67, 45))
RGBA = Image.fromarray(picture(67, 45, 4))


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    """Kimi's processor leaves a small image as it is."""
    with Front(make_model(tmp_path_factory.mktemp("kimi"), "kimi_k25")) as running:
        yield running


def loaded(file):
    """As transformers' load_image does it."""
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(samples, colour_type, interlaced=False, size=None, last=b""):
    """The kinds of PNG file that Pillow does not write."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*passes, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in samples[y::dy, x::dx]]
    width, height = size or samples.shape[1::-1]
    head = struct.pack(">IIBBxxB", width, height, samples.itemsize * 8, colour_type, interlaced)
    chunks = chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(b"".join(rows), 1)) + last
    return b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IEND", b"")


def deep(channels):
    return (picture(67, 45, channels).astype(int) * 256 + 200).astype(">u2")


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x10F], exif[0x112] = "A phone", orientation
    return exif.tobytes()


JPEG = encoded(RGB, "JPEG")
PROGRESSIVE = encoded(RGB, "JPEG", progressive=True)
CMYK = encoded(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG")
TRANSFORM = CMYK.index(b"Adobe") + 11
FILES = {
    "jpeg": JPEG,
    "jpeg 4:4:4": encoded(RGB, "JPEG", subsampling=0, quality=95),
    "jpeg 4:2:2 with restarts": encoded(RGB, "JPEG", subsampling=1, restart_marker_rows=1),
    "jpeg progressive": PROGRESSIVE,
    "jpeg grey": encoded(RGB.convert("L"), "JPEG"),
    "jpeg rgb": encoded(RGB, "JPEG", keep_rgb=True),
    "jpeg cmyk": CMYK,
    "jpeg ycck": CMYK[:TRANSFORM] + b"\2" + CMYK[TRANSFORM + 1 :],
    "jpeg with a video after it": JPEG + b"\0\0\0\x18ftypmp42" + bytes(99),
    "jpeg with a second picture": encoded(RGB, "MPO", save_all=True, append_images=[RGB.rotate(9)]),
    "jpeg with stray bytes": JPEG.replace(b"\xff\xdb", b"\0\0\0\xff\xff\xdb", 1),
    "jpeg padded with zeros": JPEG[:-2] + bytes(500) + JPEG[-2:],
    "jpeg with broken exif": encoded(RGB, "JPEG", exif=b"Exif\0\0XX"),
    "jpeg turned by xmp": encoded(RGB, "JPEG", xmp=b'<x tiff:Orientation="6"/>'),
    "png": encoded(RGB),
    "png alpha": encoded(RGBA),
    "png grey": encoded(RGB.convert("L")),
    "png grey and alpha": encoded(RGBA.convert("LA")),
    "png one bit": encoded(RGB.convert("1")),
    "png palette": encoded(RGB.quantize(13), bits=4),
    "png palette and tRNS": encoded(RGB.quantize(200), transparency=3),
    "png tRNS": encoded(RGB, transparency=RGB.getpixel((0, 0))),
    "png interlaced": png(picture(67, 45), 2, interlaced=True),
    "png 16 bits": png(deep(3), 2),
    "png 16 bits and alpha": png(deep(4), 6, interlaced=True),
    "png turned after its pixels": png(picture(67, 45), 2, last=chunk(b"eXIf", turned(8)[6:])),
    "webp": encoded(RGB, "WEBP"),
    "webp lossless": encoded(RGB, "WEBP", lossless=True),
    "webp alpha": encoded(RGBA, "WEBP"),
}


@pytest.mark.parametrize("name", FILES)
def test_files_decode_as_in_pillow(front, name):
    assert np.array_equal(front.pixels(FILES[name]), loaded(FILES[name]))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_turns_an_image_upright(front, kind):
    for orientation in range(10):
        file = encoded(RGB, kind, exif=turned(orientation, "<>"[orientation % 2]))
        assert np.array_equal(front.pixels(file), loaded(file)), orientation


def test_deep_grey_is_scaled_where_pillow_would_clip_it(front):
    assert np.array_equal(front.pixels(png(deep(1), 0)), picture(67, 45, 1).repeat(3, axis=2))


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_writing_on_a_transparent_ground_stays_visible(front, ink, ground):
    stencil = np.full((9, 9, 4), ink, np.uint8)
    stencil[..., 3] = np.eye(9) * 255
    assert np.array_equal(front.pixels(encoded(stencil))[..., 0], np.where(np.eye(9), ink, ground))


def test_data_urls_in_their_usual_spellings(front):
    text = base64.b64encode(JPEG).decode()
    for url in [
        "DATA:image/jpg;charset=utf-8;BASE64," + text.rstrip("="),
        "data:;base64," + base64.encodebytes(JPEG).decode().replace("\n", "\r\n"),
        "data:application/octet-stream;base64," + base64.urlsafe_b64encode(JPEG).decode(),
        "data:image/jpeg;base64," + quote(text, safe=""),
        "data:image/jpeg," + quote(JPEG),
    ]:
        assert np.array_equal(front.pixels(url), loaded(JPEG))


@pytest.mark.parametrize("name", ["jpeg", "jpeg progressive", "png", "webp", "webp lossless"])
def test_a_truncated_file_is_refused(front, name):
    file = FILES[name]
    for length in [12, 30, len(file) // 2, len(file) - 20]:
        assert "corrupt" in front.refusal(file[:length]), length


LAST_SCAN = PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xda") : -2]
FIRST_SCAN = PROGRESSIVE[PROGRESSIVE.index(b"\xff\xda") :].split(b"\xff\xc4")[0]
FRAMES = {"save_all": True, "append_images": [RGB.rotate(90)]}
SIZE = JPEG.index(b"\xff\xc0") + 5
NOISE = np.random.default_rng(1).integers(256, size=(200, 200, 3), dtype=np.uint8)
REFUSED = [
    (b"", "it is empty"),
    (b"plain words", "not a JPEG, PNG or WebP"),
    (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "corrupt JPEG"),
    (JPEG[:-200] + bytes(5000) + JPEG[-2:], "extraneous bytes"),
    (JPEG[:-2] + b"?" * 500 + JPEG[-2:], "extraneous bytes before"),
    (PROGRESSIVE[:-2] + LAST_SCAN * 500 + b"\xff\xd9", "JPEG"),
    (JPEG[:SIZE] + struct.pack(">HH", 60000, 60000) + JPEG[SIZE + 4 :], "--max-image-pixels"),
    (FILES["png"][:200] + b"?" + FILES["png"][201:], "corrupt PNG"),
    (png(picture(4, 4), 2, size=(4, 5)), "corrupt PNG"),
    (png(NOISE, 2, size=(200, 1)), "too many pixels"),
    (png(picture(4, 4), 2, size=(30000, 30000)), "30000 by 30000 pixels; the limit"),
    (png(picture(4, 4), 2, size=(2**31 - 1, 2**31 - 1)), "the limit for a side"),
    (encoded(RGB, "PNG", **FRAMES), "video is not supported"),
    (encoded(RGB, "WEBP", **FRAMES), "video is not supported"),
    (encoded(RGB, "GIF"), "it is a GIF file"),
    (b"\0\0\0\x18ftypheic", "it is a HEIC file"),
    ("data:video/mp4;base64,AAAA", "it is video"),
    ("data:audio/wav;base64,AAAA", "it is audio"),
    ("data:image/png;base64,a*b", "not valid base64"),
    ("data:image/png", "not of the form"),
    ("cat.png", "not a valid data:, http: or https: URL"),
]


@pytest.mark.parametrize(("file", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_bad_files_are_refused_by_cause(front, file, cause):
    assert cause in front.refusal(file)


def test_a_requests_totals_are_checked_before_decoding(front):
    def refusal(count, side, **fields):
        images = [data_url(png(picture(4, 4), 2, size=(side, side)))] * count
        body = {"prompt": [PLACEHOLDER] * count, "images": images, **fields}
        return front.error("/v1/completions", body)

    assert "8 times --max-image-pixels" in refusal(9, 8000)
    assert "once they are resized" in refusal(32, 2000)
    assert "n must be at most" in refusal(2, 2000, n=128)


def test_scans_are_counted(front):
    """A first scan that holds all of its coefficients' bits may be repeated without a warning."""
    whole = FIRST_SCAN[:13] + b"\0" + FIRST_SCAN[14:]
    file = PROGRESSIVE[: PROGRESSIVE.index(FIRST_SCAN)] + whole * 65 + b"\xff\xd9"
    assert "more than 64 scans" in front.refusal(file)


def check_resizing(front, cases):
    for case in cases:
        front.complete([PLACEHOLDER], images=[data_url(png(picture(*case["size"]), 2))])
        (image,) = front.recorder.requests.pop().images
        pixels = pixels_of(image)
        if "kimi" in front.model:
            pixels = np.pad(pixels, [(0, -image.height % 28), (0, -image.width % 28), (0, 0)])
        digest = hashlib.sha256(pixels.tobytes()).hexdigest()
        assert (image.tokens, digest) == (case["tokens"], case["sha256"]), case


@pytest.mark.parametrize("model_type", RESIZED)
def test_resizing_gives_the_processors_bytes(tmp_path, model_type):
    saved = {"image_processor": RESIZED[model_type]["image_processor"]}
    with Front(make_model(tmp_path / model_type, model_type, processor_config=saved)) as front:
        check_resizing(front, RESIZED[model_type]["cases"])


def test_turning_comes_before_resizing(tmp_path):
    with Front(make_model(tmp_path, "minimax_m3_vl", preprocessor_config={})) as front:
        for orientation in range(2, 9):
            file = png(picture(91, 61), 2, last=chunk(b"eXIf", turned(orientation)[6:]))
            assert np.array_equal(front.pixels(file), front.pixels(png(loaded(file), 2)))
        assert "200 times the other" in front.refusal(encoded(picture(201, 1)))


PUBLISHED = {
    "kimi_k25": {"media_proc_cfg": {"in_patch_limit": 900, "patch_limit_on_one_side": 40}},
    "minimax_m3_vl": {"size": [672, 672]},
}


@pytest.mark.parametrize("model_type", PUBLISHED)
def test_processor_files_as_they_are_published(tmp_path, model_type):
    files = {"preprocessor_config": PUBLISHED[model_type], "processor_config": {}}
    with Front(make_model(tmp_path / model_type, model_type, **files)) as front:
        check_resizing(front, RESIZED[model_type]["cases"][-3:-1])


@pytest.mark.parametrize("setting", [{"resample": 2}, {"do_resize": False}, {"patch_size": 0}])
def test_a_setting_that_is_not_implemented_stops_the_start(tmp_path, setting):
    model = make_model(tmp_path, "gemma4", preprocessor_config=setting)
    flags = ["--model", model, "--decode", "127.0.0.1:1", "--http-port", "0", "--grpc-port", "0"]
    done = subprocess.run([BIN / "baton-router", *flags], capture_output=True, timeout=60)
    assert done.returncode == 1
    assert f"preprocessor_config.json: {next(iter(setting))} is" in done.stderr.decode()
