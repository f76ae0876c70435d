"""Data sets that come as arrays: IDX files, as MNIST does, and .npz files."""

import gzip
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from labbook.errors import LabbookError, UsageError
from labbook_vision.data.limits import MAX_ARRAY_BYTES, MAX_IMAGES, check_limit
from labbook_vision.data.names import FASHION_CLASSES, FASHION_LABELS, MNIST_LABELS
from labbook_vision.data.ranges import WHITE_16_BIT, Extremes, range_note, to_8_bit
from labbook_vision.data.raw import TEST, TRAIN, VAL, Layout, Pixels, RawDataset, entries

Array = NDArray[Any]
IDX_NAME = re.compile(
    r"(?P<set>.*?)(?P<part>train|t10k|test)[-_](?P<kind>images|labels)[-.]idx\d-ubyte(\.gz)?", re.I
)
NPZ_KEY = re.compile(r"[xy]_(train|val|test)|class_names")
PART_NAMES = {TRAIN: "train", VAL: "val", TEST: "test"}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a damaged one raises."""
    try:
        yield
    except (LabbookError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # gzip, zipfile, tarfile and numpy raise a dozen types between them
        raise LabbookError(
            f"{path} is damaged, or is not {kind} ({error}). Get a fresh copy, or save it again."
        ) from error


def find_idx(path: Path) -> Layout | None:
    """A folder of IDX files, or any one of them."""
    given = IDX_NAME.fullmatch(path.name)
    if path.is_file() and not given:
        return None
    folder = path.parent if path.is_file() else path
    matches = []
    for each in entries(folder):
        match = IDX_NAME.fullmatch(each.name)
        if match and each.is_file() and (not given or match["set"] == given["set"]):
            matches.append(match)
    if not matches:
        return None
    if len({match["set"] for match in matches}) > 1:
        raise UsageError(
            f"{folder} holds several IDX data sets. Give one file of the one you mean."
        )
    files = {}
    for match in reversed(matches):  # so that an unpacked file wins over its .gz
        part = TRAIN if match["part"].lower() == "train" else TEST
        files[part, match["kind"].lower()] = folder / match.string
    parts = sorted({TRAIN} | {part for part, _ in files})
    for part, kind in product(parts, ("images", "labels")):
        if (part, kind) not in files:
            raise UsageError(f"{folder} lacks the IDX file of {PART_NAMES[part]} {kind}. Add it.")

    def read() -> RawDataset:
        pairs = {p: (read_idx(files[p, "images"]), read_idx(files[p, "labels"])) for p in parts}
        fashion = labels_hash(pairs[TRAIN][1]) == FASHION_LABELS
        return from_arrays(pairs, FASHION_CLASSES if fashion else None, folder)

    return Layout(list(files.values()), read)


def read_idx(path: Path) -> Array:
    """An IDX file of unsigned bytes."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "an IDX file"), opener(path, "rb") as file:
        magic, dimensions = struct.unpack(">3sB", file.read(4))
        if magic != b"\0\0\x08":
            raise ValueError("it does not start as one of unsigned bytes does")
        shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        check_limit(math.prod(shape), MAX_ARRAY_BYTES, "bytes", path)
        values = file.read(math.prod(shape) + 1)  # reaching the end makes gzip check its CRC
        if len(values) != math.prod(shape):
            raise ValueError("its length is not what its header says")
        return np.frombuffer(values, np.uint8).reshape(shape)


def find_npz(path: Path, as_in_0_1: bool = False) -> Layout | None:
    """An .npz file with `x_train` and `y_train`, and perhaps `x_val`, `x_test` and their labels."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    return Layout([path], lambda: read_npz(path, as_in_0_1))


def read_npz(path: Path, as_in_0_1: bool = False) -> RawDataset:
    """Read an .npz file without unpickling anything."""
    with reading(path, "an .npz file of plain arrays"):
        with ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(unpacked, MAX_ARRAY_BYTES, "bytes", path)
        with np.load(path, allow_pickle=False) as file:
            held = {key.lower(): key for key in file.files}  # X_train is as common as x_train
            arrays = {key: np.asarray(file[held[key]]) for key in held if NPZ_KEY.fullmatch(key)}
        names = None
        if "class_names" in arrays:
            names = arrays["class_names"].astype(str).ravel().tolist()
    pairs = {}
    for part, name in PART_NAMES.items():
        x, y = f"x_{name}", f"y_{name}"
        if x in arrays and y in arrays:
            pairs[part] = arrays[x], arrays[y]
        elif part == TRAIN or x in arrays or y in arrays:
            raise UsageError(
                f"{path} needs both {x} and {y}, but holds "
                f"{', '.join(list(held.values())[:20]) or 'nothing'}. Save it with those names."
            )
    return from_arrays(pairs, names, path, as_in_0_1)


def from_arrays(
    pairs: Mapping[int, tuple[Array, Array]],
    names: Sequence[str] | None,
    where: Path,
    as_in_0_1: bool = False,
) -> RawDataset:
    """Join each part's images and labels. `names` is indexed by label."""
    check_limit(sum(y.shape[0] for _, y in pairs.values() if y.ndim), MAX_IMAGES, "images", where)
    images = {part: channels_last(x, where) for part, (x, _) in pairs.items()}
    labels = {part: as_labels(y, len(images[part]), where) for part, (_, y) in pairs.items()}
    if len({each.shape[1:] for each in images.values()}) > 1:
        raise UsageError(f"The training and test images of {where} differ in shape. Resize them.")
    values = np.unique(labels[TRAIN])
    joined = np.concatenate(list(labels.values()))
    if len(extra := np.setdiff1d(joined, values)):
        raise UsageError(
            f"{where} has no training image with the label {extra[0]}, which other images "
            "have. Add some, or remove those."
        )
    if not all(map(is_pixels, images.values())):
        raise UsageError(
            f"The pixels in {where} are not numbers from 0 to 1 or from 0 to 255. "
            "Save them as uint8, without normalising them."
        )
    notes: list[str] = []
    if as_in_0_1:  # each part by the range of its number format
        pixels = [as_bytes(each, white_of(Extremes.of(each))) for each in images.values()]
    else:
        pixels, notes = scaled_together(list(images.values()))
    return RawDataset(
        np.concatenate(pixels),
        np.searchsorted(values, joined).astype(np.int64),
        np.repeat(list(labels), [len(each) for each in labels.values()]),
        class_names(values, names, where),
        official=labels_hash(labels[TRAIN]) in (MNIST_LABELS, FASHION_LABELS),
        notes=notes,
        revised=any(each.dtype != np.uint8 for each in images.values()),
    )


def labels_hash(labels: Array) -> str | None:
    """What MNIST and Fashion-MNIST are known by, in whatever file they come."""
    if labels.dtype.kind not in "iu":
        return None
    return sha256(labels.astype(np.uint8).tobytes()).hexdigest()


def channels_last(images: Array, where: Path) -> Array:
    """Images as [images, height, width, 1 or 3]."""
    if images.size and images.ndim == 3:
        return images[..., None]
    if images.size and images.ndim == 4 and images.shape[3] in (1, 3):
        return images
    if images.size and images.ndim == 4 and images.shape[1] in (1, 3):
        return images.transpose(0, 2, 3, 1)
    raise UsageError(
        f"The images in {where} have the shape {images.shape}. "
        "Save them as [N, H, W], or as [N, H, W, C] or [N, C, H, W] with 1 or 3 channels."
    )


def scaled_together(parts: list[Array]) -> tuple[list[Pixels], list[str]]:
    """Every part's pixels from 0 to 255, and a note if that took a range of the data's own."""
    others = [each for each in parts if each.dtype != np.uint8]
    if not others:
        return parts, []
    extremes = sum(map(Extremes.of, others), Extremes())
    white = white_of(extremes)
    used = extremes.range(white)
    fits_a_byte = extremes.low >= 0 and white <= 255
    if used is None or (fits_a_byte and all(map(is_whole, others))):
        return [as_bytes(each, white) for each in parts], []
    scaled = [each if each.dtype == np.uint8 else to_8_bit(each, *used) for each in parts]
    return scaled, [range_note(*used)]


def is_pixels(values: Array) -> bool:
    """Negative fractions come of normalising, often by channel, which can't be undone."""
    if values.dtype.kind == "f":
        return bool(values.min() >= 0 and np.isfinite(values.max()))
    return values.dtype.kind in "biu"


def is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or all((image % 1 == 0).all() for image in values)


def white_of(extremes: Extremes) -> int:
    """The white of the usual range that holds these values."""
    if extremes.saturated or extremes.high > 255:
        return WHITE_16_BIT
    return 1 if extremes.high <= 1 else 255


def as_bytes(images: Array, white: int) -> Pixels:
    """Pixels from 0 to 255, from numbers from 0 to `white`."""
    if images.dtype == np.uint8:
        return images
    if white == 1:
        images = images * np.float32(255)
    elif white == WHITE_16_BIT:
        images = images / np.float32(257)
    pixels: Pixels = np.rint(images).astype(np.uint8)
    return pixels


def as_labels(labels: Array, count: int, where: Path) -> Array:
    """One label for each image, from whole numbers, text or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape != (count,):
        raise UsageError(
            f"{where} has {count:,} images, but labels of the shape {labels.shape}. "
            "Save one label for each image."
        )
    if labels.dtype.kind in "US":
        return labels.astype(str)
    if labels.dtype.kind in "biuf" and np.isfinite(labels).all() and (labels % 1 == 0).all():
        return labels.astype(np.int64)
    raise UsageError(f"The labels in {where} are not classes. Save whole numbers or text.")


def class_names(values: Array, names: Sequence[str] | None, where: Path) -> list[str]:
    """A name for each label value that occurs."""
    if names is None or values.dtype.kind == "U":
        return [str(value) for value in values]
    if values[0] >= 0 and values[-1] < len(names):
        return [names[value] for value in values]
    raise UsageError(
        f"{where} has {len(names)} class names, but labels from {values[0]} to {values[-1]}. "
        "Give a name for each label, counting from 0."
    )
