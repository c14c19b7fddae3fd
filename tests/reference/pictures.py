"""Pictures that are the same on every machine."""

import numpy as np
from numpy.typing import NDArray


def picture(width: int, height: int, channels: int = 3) -> NDArray[np.uint8]:
    """Ramps with sharp edges, on which a bicubic filter overshoots."""
    y, x, c = np.ogrid[:height, :width, :channels]
    values = x * (3 + c) + y * (7 - c) + (x // 5 + y // 3) ** 2 % 7 * 31
    return np.asarray(values % 256, np.uint8)
