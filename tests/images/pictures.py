"""Made-up pictures, which the tests and the recording of their answers share."""

import base64
import io
import random

from PIL import Image

# Width and height. A and B fill 64 tokens in every model; C is too large for any, and D is not
# whole tokens.
SIZES = {"A": (96, 96), "B": (96, 96), "C": (260, 151), "D": (37, 58)}


def noise(seed: str, width: int, height: int) -> Image.Image:
    """Patches of colour, so that pictures differ, under grain that any other resizing changes."""
    rng = random.Random(seed)
    colours = Image.frombytes("RGB", (3, 3), rng.randbytes(27))
    grain = Image.frombytes("RGB", (width, height), rng.randbytes(3 * width * height))
    return Image.blend(colours.resize(grain.size, Image.Resampling.NEAREST), grain, 0.5)


def picture(name: str) -> Image.Image:
    """The first letter gives its size."""
    return noise(name, *SIZES[name[0]])


def encoded(name: str) -> str:
    """As a PNG file in base64."""
    file = io.BytesIO()
    picture(name).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def url_of(name: str) -> str:
    return "data:image/png;base64," + encoded(name)
