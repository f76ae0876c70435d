"""Images stored in Parquet files, as Hugging Face publishes data sets."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from labbook.errors import Unavailable, UsageError
from labbook.formats import join_words
from labbook_vision.data.arrays import reading
from labbook_vision.data.cache import mapped
from labbook_vision.data.folder_names import part_in
from labbook_vision.data.label_columns import PART_COLUMNS, clean_label, label_column
from labbook_vision.data.limits import MAX_IMAGES, check_limit
from labbook_vision.data.listing import path_order
from labbook_vision.data.paths import cache_folder, locked, replacing
from labbook_vision.data.raw import (
    TRAIN,
    EmbeddedImage,
    ImageFile,
    Layout,
    Pixels,
    RawDataset,
    from_rows,
)
from labbook_vision.data.stamps import stamp_file

SHARD_NUMBER = re.compile(r"[-_]?\d+(-of-\d+)?(-[0-9a-f]{8,})?\.parquet$", re.I)
IMAGE_COLUMNS = ("image", "img")


def parquet_layout(root: Path, files: list[str]) -> Layout:
    """The Parquet files below `root`, or `root` itself."""
    files = sorted(files, key=path_order)
    return Layout(files, lambda: read_parquet(root, files))


def read_parquet(root: Path, files: list[str]) -> RawDataset:
    parts, notes = parts_of(root if root.is_dir() else root.parent, files, root.is_file())
    opened = {file: open_parquet(file) for file in parts}
    check_limit(sum(each.metadata.num_rows for each in opened.values()), MAX_IMAGES, "images", root)
    rows: list[tuple[ImageFile, str | None, int]] = []
    names: list[str] = []
    for file, parquet in opened.items():
        with reading(Path(file), "a Parquet file"):
            labels, names_here = labels_of(parquet, file)
            names = names or names_here
            row_parts = parts_in(parquet, parts[file])
            rows += zip(images_of(parquet, file), labels, row_parts, strict=True)
    if labelled := [row for row in rows if row[1] is not None]:
        if len(labelled) < len(rows):
            notes.append(f"Left out (no label): {len(rows) - len(labelled):,} images.")
        rows = labelled
    elif rows:
        notes.append('No column has classes. If one has, call it "label".')
    else:
        raise UsageError(f"The Parquet files in {root} have no rows. Get a fresh copy.")
    raw = replace(from_rows(rows, root), notes=notes)
    return in_given_order(raw, names)


def in_given_order(raw: RawDataset, names: list[str]) -> RawDataset:
    """Number the classes as the data set's makers did, where they named them."""
    found = set(raw.class_names)
    ordered = [name for name in dict.fromkeys(names) if name in found]
    if not found or len(ordered) != len(found):
        return raw
    numbers = {name: number for number, name in enumerate(ordered)}
    new_labels = np.array([numbers[name] for name in raw.class_names], dtype=np.int64)
    return replace(raw, labels=new_labels[raw.labels], class_names=ordered)


def parts_of(root: Path, files: list[str], single: bool) -> tuple[dict[str, int], list[str]]:
    """The part of each file that is used, from its name or its folder's, and notes."""
    sets: dict[int | None, dict[str, list[str]]] = {}
    for file in files:
        name = SHARD_NUMBER.sub("", os.path.relpath(file, root))
        part = part_in(Path(name).name)
        if part is None:
            part = part_in(name)
        sets.setdefault(part, {}).setdefault(name, []).append(file)
    notes = []
    if None in sets and TRAIN in sets:
        notes.append(f"Left out (not train, val or test): {join_words(list(sets.pop(None)))}.")
    parts: dict[str, int] = {}
    for part, by_name in sorted(sets.items(), key=lambda item: item[0] or TRAIN):
        if len({Path(name).parent for name in by_name}) > 1 and part is not None:
            raise UsageError(
                f"{root} holds several data sets: {join_words(list(by_name))}. "
                "Give the folder of one."
            )
        for shards in by_name.values():
            if not single:
                check_all_shards(shards)
            parts |= dict.fromkeys(shards, part or TRAIN)
    return parts, notes


def check_all_shards(shards: list[str]) -> None:
    """A set that is sorted by class loses whole classes with a shard."""
    match = re.search(r"-of-(\d+)", Path(shards[0]).name)
    if match and len(shards) < int(match[1]):
        raise UsageError(
            f"{shards[0]} is one of {int(match[1])} files, but only {len(shards)} can be found. "
            'Download the rest, or take "-of-" out of the names to use these alone.'
        )


def open_parquet(file: str) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise Unavailable(
            f"Reading {file} needs pyarrow, which is in labbook's parquet extra. "
            "Install it with `pip install pyarrow`."
        ) from None
    with reading(Path(file), "a Parquet file"):
        return pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def labels_of(parquet: Any, file: str) -> tuple[list[str | None], list[str]]:
    """Each row's class, and the names of the classes if the file has them."""
    columns = parquet.schema_arrow.names
    position = label_column(columns, file)
    if position is None:
        return [None for _ in range(parquet.metadata.num_rows)], []
    column, names = columns[position], []
    with suppress(TypeError, KeyError, ValueError):
        features = json.loads(parquet.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        names = [str(name) for name in features[column]["names"]]
    values = parquet.read([column])[column].to_pylist()
    if any(isinstance(value, list | dict | bytes) for value in values):
        raise UsageError(
            f'In {file}, "{column}" is not one class for each image. Save one, or drop the column.'
        )
    if names:  # -1 stands for a secret label
        by_number = dict(enumerate(names))
        return [by_number.get(value) for value in values], names
    if set(values) <= {-1, None}:
        return [None for _ in values], []
    return [None if value is None else clean_label(str(value)) for value in values], []


def parts_in(parquet: Any, default: int) -> list[int]:
    """Each row's part: from a column such as "split", or else the file's."""
    for column in parquet.schema_arrow.names:
        if column.lower() in PART_COLUMNS:
            cells = [str(cell) for cell in parquet.read([column])[column].to_pylist()]
            parts = {cell: part for cell in set(cells) if (part := part_in(cell)) is not None}
            if parts:
                return [parts.get(cell, default) for cell in cells]
    return [default for _ in range(parquet.metadata.num_rows)]


def image_column(parquet: Any, file: str) -> str:
    """The column of image files: bytes, or a struct with a field "bytes"."""
    import pyarrow as pa

    found = []
    for field in parquet.schema_arrow:
        is_struct = pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
        if is_struct or field.type in (pa.binary(), pa.large_binary()):
            found.append(str(field.name))
    found = [name for name in found if name.lower() in IMAGE_COLUMNS] or found
    if len(found) != 1:
        raise UsageError(
            f"{file} needs one column of image files, but has {join_words(found) or 'none'} among "
            f'{join_words(parquet.schema_arrow.names, most=10)}. Call the right one "image".'
        )
    return found[0]


def contents_of(parquet: Any, column: str) -> Iterator[bytes]:
    for batch in parquet.iter_batches(64, columns=[column]):
        for value in batch[column].to_pylist():
            yield (value["bytes"] if isinstance(value, dict) else value) or b""


def images_of(parquet: Any, file: str) -> list[ImageFile]:
    """The images, still compressed, from a copy in the cache: Parquet can't read a single row.

    The copy holds the files end to end, and then the place where each one ends.
    """
    count = parquet.metadata.num_rows
    column = image_column(parquet, file)
    if not count:
        return []
    path = cache_folder() / "unpacked" / f"{stamp_file([file]).name}.bin"
    with locked(path):
        copy = whole_copy(path, count)
        if copy is None:
            with replacing(path) as out:
                ends = np.cumsum([out.write(content) for content in contents_of(parquet, column)])
                out.write(ends.astype("<i8").tobytes())
            copy = whole_copy(path, count)
    assert copy is not None
    images: list[ImageFile] = []
    start = 0
    for row, end in enumerate(np.frombuffer(copy[-8 * count :], "<i8").tolist()):
        images.append(EmbeddedImage(file, row, copy, start, end))
        start = end
    return images


def whole_copy(path: Path, count: int) -> Pixels | None:
    """The mapped copy, unless it is missing or cut short."""
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        copy = np.asarray(mapped(file, (path.stat().st_size,)))
        if int.from_bytes(copy[-8:].tobytes(), "little") == len(copy) - 8 * count:
            return copy
    return None
