"""Image files: finding them, and decoding them to upright 8-bit pixels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from labbook.errors import LabbookError
from labbook_vision.data.limits import MAX_IMAGES, MAX_PIXELS, check_limit
from labbook_vision.data.raw import Pixels, entries

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
)
HEIC = (".heic", ".heif")
"""Pillow can't read them, but they are better refused than silently left out."""
# Pillow goes by content, not by suffix, and would hand a disguised EPS file to Ghostscript.
FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")


def is_image(name: str) -> bool:
    """Whether a file's name says that it is an image."""
    return name.lower().endswith(SUFFIXES + HEIC)


def image_files(folder: Path) -> list[str]:
    """The images at any depth below a folder. Paths are strings, as there can be millions."""
    found: list[str] = []
    waiting, seen = [str(folder)], set()
    while waiting:
        current = waiting.pop()
        if (real := os.path.realpath(current)) in seen:  # a link back to a folder above
            continue
        seen.add(real)
        for each in entries(current):
            if each.is_dir():
                waiting.append(each.path)
            elif is_image(each.name):
                found.append(each.path)
        check_limit(max(len(found), len(seen)), MAX_IMAGES, "images or folders", folder)
    return found


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """Open an image file; whatever goes wrong while it is open names the file."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise LabbookError(
            f"The image {path} has more than {MAX_PIXELS:,} pixels, which is labbook's limit. "
            "Scale it down."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is damaged, or in a format that labbook does not read" if unknown else error
        raise LabbookError(
            f"The image {path} can't be read ({cause}). Replace it or remove it."
        ) from error


def shared_shape(paths: list[str]) -> tuple[int, int | None]:
    """The channels that the files need, and their side if all are one square; from headers."""
    if heic := [path for path in paths if path.lower().endswith(HEIC)]:
        raise LabbookError(
            f"labbook can't read HEIC images, and found {len(heic):,}, such as {heic[0]}. "
            "Convert them to JPEG or PNG, and move the originals out of the folder."
        )
    channels = 1
    sizes: set[int] = set()
    for path in paths:
        with opened(path) as image:
            sizes.update(image.size)
            if Image.getmodebase(image.mode) != "L":
                channels = 3
        if channels == 3 and len(sizes) > 1:
            break
    return channels, sizes.pop() if len(sizes) == 1 else None


def decode(path: str, channels: int) -> Pixels:
    """An image as a viewer shows it: [height, width, channels]."""
    with opened(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        image = to_8_bit(file)
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def to_8_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit and floating-point grey to 8 bits, which Pillow's `convert` would clip."""
    if not image.mode.startswith(("I", "F")):
        return image
    white = 1 if image.mode == "F" else 65535
    values = np.asarray(image, dtype=np.float32)
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values are not between 0 and {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def resized(pixels: Pixels, size: int) -> Pixels:
    """[height, width, channels] to [channels, size, size]: bilinear, antialiased, not cropped."""
    if pixels.shape[:2] != (size, size):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        pixels = np.atleast_3d(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)))
    return pixels.transpose(2, 0, 1)
