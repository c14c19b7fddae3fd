"""Writes tests/fixtures/resized_images.json: what transformers' processors make of some pictures.
It also writes the files that the image fuzzer starts from.

Run `python -m reference.make_resize_fixtures` in tests/, with torch, torchvision and transformers
5.17. The test command needs none of them: the result is committed.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import Gemma4ImageProcessor, Kimi_K25ImageProcessor, MiniMaxM3VLImageProcessor

from reference.pictures import picture

SIZES = [(1, 1), (3, 500), (29, 27), (42, 70), (333, 211), (640, 480), (1001, 13), (1203, 1600)]
PROCESSORS = {
    "kimi_k25": Kimi_K25ImageProcessor(max_patches=900, size={"max_height": 40, "max_width": 40}),
    "gemma4": Gemma4ImageProcessor(max_soft_tokens=70),
    "minimax_m3_vl": MiniMaxM3VLImageProcessor(),
}


def unpatched(model_type: str, output: Any) -> tuple[torch.Tensor, int]:
    """The image that the tower sees, padding included, as [y, x, channel]; and its tokens."""
    values = output["pixel_values"]
    if model_type == "gemma4":
        columns, rows = (output["image_position_ids"][0].amax(0) + 1).tolist()
        image = values[0, : rows * columns].view(rows, columns, 16, 16, 3).permute(0, 2, 1, 3, 4)
        return image.reshape(rows * 16, -1, 3), rows * columns // 9
    _, rows, columns = output["image_grid_thw"][0].tolist()
    if model_type == "kimi_k25":
        image = values.view(rows, columns, 3, 14, 14).permute(0, 3, 1, 4, 2)
    else:
        frames = values.view(rows // 2, columns // 2, 2, 2, 3, 2, 14, 14)
        image = frames[:, :, :, :, :, 0].permute(0, 2, 5, 1, 3, 6, 4)
    return image.reshape(rows * 14, -1, 3), rows * columns // 4


def case(model_type: str, size: tuple[int, int]) -> dict[str, Any]:
    output = PROCESSORS[model_type](
        Image.fromarray(picture(*size)), do_rescale=False, do_normalize=False, return_tensors="pt"
    )
    image, tokens = unpatched(model_type, output)
    digest = hashlib.sha256(image.to(torch.uint8).numpy().tobytes()).hexdigest()
    return {"size": size, "tokens": tokens, "sha256": digest}


def write_fuzz_samples(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    exif = Image.Exif()
    exif[0x112] = 6
    image = Image.fromarray(picture(9, 7, 4))
    image.save(folder / "alpha.png", exif=exif)
    image.save(folder / "alpha.webp", exif=exif)
    image.convert("RGB").save(folder / "progressive.jpg", exif=exif, progressive=True)
    image.convert("CMYK").save(folder / "cmyk.jpg", xmp=b'tiff:Orientation="3"', optimize=True)


def main() -> None:
    write_fuzz_samples(Path(__file__).parents[1] / "fuzz" / "images")
    fixture = {
        model_type: {
            "image_processor": json.loads(processor.to_json_string()),
            "cases": [case(model_type, size) for size in SIZES],
        }
        for model_type, processor in PROCESSORS.items()
    }
    path = Path(__file__).parents[1] / "fixtures" / "resized_images.json"
    path.write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
