"""The images that are browsed: some of the run's data, then the user's own."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labbook.backend import Data
from labbook.errors import Unavailable, UsageError
from labbook.formats import counted
from labbook_vision.activations import Activations
from labbook_vision.backbone import ModelImages
from labbook_vision.data.decode import as_image, decode
from labbook_vision.data.listing import IMAGES
from labbook_vision.data.ranges import Ranges
from labbook_vision.data.raw import NO_LABEL, Indices, Pixels, file_name, files_in
from labbook_vision.data.sources import search
from labbook_vision.data.splits import HOLDOUT

MAX_OWN = 500
THUMBNAIL_SIDE, THUMBNAIL_BYTES = 192, 8000
"""At most. In base64, 2,000 thumbnails then take under 22 MB, whatever they show."""
LOSSLESS_SIDE = 64
QUALITIES = (75, 50, 25, 5)


@dataclass(frozen=True)
class Gallery:
    """An image's position counts the data's images first, and then the user's own."""

    data: Data
    indices: Indices
    """Of the data's images, in the data set."""
    held_out: NDArray[np.bool_]
    labels: Indices
    """Of the data's images too; -1 for none."""
    class_names: list[str]
    own: list[Path]
    names: list[str | None]
    """Each image's file name without its folders, if it has one."""
    ranges: Ranges
    """How the data's images of more than 8 bits were scaled."""

    def __len__(self) -> int:
        return len(self.indices) + len(self.own)

    @property
    def ids(self) -> Indices:
        """What users call each image: its index in the data set, or -1, -2, ... for their own."""
        return np.concatenate([self.indices, -1 - np.arange(len(self.own))])

    @property
    def notice(self) -> str:
        """What someone who passes the page on should know."""
        kind = "synthetic images" if self.data.synthetic else "of your images"
        shown = f'{len(self.indices):,} {kind} from "{self.data.name}"'
        if self.own:
            shown += f" and {counted(len(self.own), 'picture')} that you added"
        if any(self.names):
            shown += ", with their file names"
        if self.data.synthetic and not self.own:
            return f"The page shows {shown}."
        return f"The page shows {shown}. Share it only with those who may see them."

    def own_pixels(self, images: ModelImages) -> list[Pixels]:
        """The user's pictures as a model takes them."""
        return [images.fit(decode(str(path), 3, self.ranges).image) for path in self.own]

    def batches(self, images: ModelImages, own: list[Pixels], size: int) -> Iterator[Pixels]:
        """All images in order. No batch has both kinds."""
        yield from images.batches(self.indices, size)
        for start in range(0, len(own), size):
            yield np.stack(own[start : start + size])


def choose(
    activations: Activations, most: int, only_holdout: bool, paths: Sequence[Path]
) -> Gallery:
    """A fixed random sample of the holdout, which other images fill up if it is too small."""
    data, images = activations.parent.data, activations.images.data
    assert data is not None
    own = _own_files(paths)
    random = np.random.default_rng(0)
    pools = ["holdout"] if only_holdout else ["holdout", "train"]
    candidates = np.concatenate([random.permutation(images.split(name)) for name in pools])
    indices = np.sort(candidates[:most])
    names, ranges = _source_facts(data, indices)
    return Gallery(
        data,
        indices,
        images.splits[indices] == HOLDOUT,
        images.labels[indices] if images.class_names else np.full(len(indices), NO_LABEL),
        list(images.class_names),
        own,
        [*names, *(_shown_name(str(path)) for path in own)],
        ranges,
    )


def _own_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no image {path}. Check the path after --image.")
        found = files_in(path, IMAGES) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"The folder {path} holds no images. Give --image one that does.")
        files += found
    if len(files) > MAX_OWN:
        raise UsageError(f"--image adds {len(files):,} pictures. Give at most {MAX_OWN}.")
    return list(dict.fromkeys(files))


def _source_facts(data: Data, indices: Indices) -> tuple[list[str | None], Ranges]:
    """The images' file names, and their scaling. The files may be gone, and only cached."""
    names: list[str | None] = [None] * len(indices)
    if not data.synthetic:
        with suppress(Unavailable):
            layout, contents = search(data)
            files = layout.read().images
            for position, index in enumerate(indices):
                if isinstance(file := files[index], str):
                    names[position] = _shown_name(file)
            return names, contents.reading.ranges
    return names, {}


def _shown_name(path: str) -> str:
    """A file's own name as text, which its bytes on disk need not be."""
    return os.fsencode(file_name(path)).decode(errors="replace")


def thumbnail(pixels: Pixels) -> bytes:
    """What the model saw of an image, as WebP, so that its patches lie where the heat maps do."""
    image = as_image(pixels.transpose(1, 2, 0))
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    ways = [{"quality": quality} for quality in QUALITIES]
    if image.width <= LOSSLESS_SIDE:
        ways.insert(0, {"lossless": True, "quality": 0})
    for way in ways:
        file = io.BytesIO()
        image.save(file, "WEBP", method=2, **way)
        if file.tell() <= THUMBNAIL_BYTES:
            break
    return file.getvalue()
