"""Real photographs from scikit-image's wheel, as inputs for ImageNet models."""

import random
from pathlib import Path

import numpy as np
import skimage
import torch
from PIL import Image, ImageOps
from torch import Tensor

_DIRECTORY = Path(skimage.__file__).parent / "data"
CAT = _DIRECTORY / "chelsea.png"
HELD_OUT = [_DIRECTORY / name for name in ("chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png")]
_HELD_OUT_IN_GREY = [_DIRECTORY / name for name in ("clock_motion.png", "gravel.png", "moon.png", "page.png")]
CALIBRATION = [
    _DIRECTORY / name
    for name in (
        "astronaut.png",
        "camera.png",
        "coins.png",
        "ihc.png",
        "retina.jpg",
        "hubble_deep_field.jpg",
        "grass.png",
        "brick.png",
    )
]


def load(path: Path) -> Tensor:
    """The central 224 of 256 pixels, normalised, as a contiguous [1, 3, 224, 224]."""
    with Image.open(path) as file:
        square = ImageOps.fit(ImageOps.exif_transpose(file).convert("RGB"), (256, 256), Image.Resampling.BICUBIC)
    return _normalised(ImageOps.crop(square, 16))


def _normalised(image: Image.Image) -> Tensor:
    pixels = torch.from_numpy(np.array(image)) / 255
    normalised = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return normalised.permute(2, 0, 1).contiguous().unsqueeze(0)


def batches(paths: list[Path]) -> list[tuple[Tensor]]:
    """Each photograph and its mirror image, as a model's arguments."""
    return [(view,) for image in map(load, paths) for view in (image, image.flip(-1))]


def held_out_views() -> list[Tensor]:
    """200 random squares of eight photographs that calibration has not seen, half of them mirrored."""
    draws, views = random.Random(0), []
    for path in (*HELD_OUT, *_HELD_OUT_IN_GREY):
        with Image.open(path) as file:
            image = file.convert("RGB")
        for index in range(40 if path in HELD_OUT else 10):
            side = draws.uniform(0.4, 1) * min(image.size)
            left, top = [draws.uniform(0, size - side) for size in image.size]
            view = _normalised(image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
            views.append(view.flip(-1) if index % 2 else view)
    return views
