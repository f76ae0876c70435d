"""Decoding image files to upright 8-bit pixels."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from labbook.errors import LabbookError
from labbook_vision.data import raw
from labbook_vision.data.limits import MAX_PIXELS
from labbook_vision.data.ranges import WHITE_16_BIT, Extremes, Ranges, to_8_bit
from labbook_vision.data.raw import Pixels

# Pillow goes by content, not by suffix, and would hand a disguised EPS file to Ghostscript.
FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}
"""For Pillow's raw modes that keep a 16-bit sample's high byte, the one that keeps the low."""


class UnreadableImage(LabbookError):
    """One image can't be decoded."""

    def __init__(self, file: raw.ImageFile, cause: object) -> None:
        super().__init__(f"The image {file} can't be read ({cause}). Replace it or remove it.")
        self.line = f"{file} ({cause})"


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """In mode L or RGB."""
    depth: tuple[int, Extremes] | None
    """If the file has more than 8 bits: its format's white, and the values that it uses."""
    has_more_frames: bool


@contextmanager
def opened(file: raw.ImageFile) -> Iterator[ImageFile.ImageFile]:
    """Open an image file; whatever goes wrong while it is open names the file."""
    source = file if isinstance(file, str) else io.BytesIO(file.content.data)
    try:
        with Image.open(source, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        cause = f"it has more than {MAX_PIXELS:,} pixels, which is labbook's limit"
        raise UnreadableImage(file, cause) from error
    except UnidentifiedImageError as error:
        cause = "it is damaged, or in a format that labbook does not read"
        raise UnreadableImage(file, cause) from error
    except (MemoryError, UnreadableImage):
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files
        raise UnreadableImage(file, getattr(error, "strerror", None) or error) from error


def shared_shape(files: Sequence[raw.ImageFile]) -> tuple[int, int | None]:
    """The channels that the files need, and their side if all are one square; from headers."""
    channels = 1
    sizes: set[int] = set()
    for file in files:
        with suppress(UnreadableImage), opened(file) as image:  # decoding names them all
            sizes.update(image.size)
            if Image.getmodebase(image.mode) != "L":
                channels = 3
        if channels == 3 and len(sizes) > 1:
            break
    return channels, sizes.pop() if len(sizes) == 1 else None


def decode(
    file: raw.ImageFile, channels: int, ranges: Ranges, at_least: int | None = None
) -> Decoded:
    """An image as a viewer shows it. A JPEG may come scaled down, to `at_least` pixels a side."""
    with opened(file) as stored:
        if at_least:
            stored.draft(None, (at_least, at_least))
        # A camera's JPEG holds its preview as a second frame.
        has_more_frames = stored.format != "MPO" and getattr(stored, "is_animated", False)
        low_bytes = low_bytes_of(file) if is_16_bit_colour(stored) else None
        ImageOps.exif_transpose(stored, in_place=True)
        image, depth = scaled(stored, low_bytes, ranges)
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        mode = "L" if channels == 1 else "RGB"
        if image.mode != mode:
            image = image.convert(mode)
        image.load()
        return Decoded(image, depth, has_more_frames)


def scaled(
    image: Image.Image, low_bytes: Pixels | None, ranges: Ranges
) -> tuple[Image.Image, tuple[int, Extremes] | None]:
    """Bring an image of more than 8 bits to 8, where Pillow would clip or truncate it."""
    values: NDArray[Any]
    if image.mode.startswith(("I", "F")):
        white = 1 if image.mode == "F" else WHITE_16_BIT
        values = np.asarray(image)
        depth = white, Extremes.of(values)
        return Image.fromarray(to_8_bit(values, *ranges.get(white, (0, white)))), depth
    if low_bytes is None:
        return image, None
    pixels = np.array(image)
    values = pixels[..., :3].astype(np.uint16) << 8 | low_bytes[..., :3]  # alpha stays as it is
    if WHITE_16_BIT in ranges:
        pixels[..., :3] = to_8_bit(values, *ranges[WHITE_16_BIT])
        image = Image.fromarray(pixels)
    return image, (WHITE_16_BIT, Extremes.of(values))


def raw_mode(arguments: Any) -> str:
    """How a tile's samples are stored, as in "RGB;16B"."""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def is_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    bands, _, samples = raw_mode(image.tile[0].args).partition(";")
    return bands in ("RGB", "RGBA") and samples in OTHER_BYTE


def low_bytes_of(file: raw.ImageFile) -> Pixels:
    """Pillow has no 16-bit colour, and keeps the high bytes. Read in the other byte order."""
    with opened(file) as image:
        for number, tile in enumerate(image.tile):
            bands, _, samples = raw_mode(tile.args).partition(";")
            mode = f"{bands};{OTHER_BYTE[samples]}"
            arguments = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            image.tile[number] = tile._replace(args=arguments)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)


def as_image(pixels: Pixels) -> Image.Image:
    """[height, width, channels] as an image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def resized(image: Image.Image | Pixels, size: int) -> Pixels:
    """An image as [channels, size, size]: bilinear, antialiased, not cropped."""
    if isinstance(image, np.ndarray):
        if image.shape[:2] == (size, size):
            return image.transpose(2, 0, 1)
        image = as_image(image)
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
