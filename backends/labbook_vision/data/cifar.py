"""CIFAR-10 and CIFAR-100 as their makers publish them: binary or Python, packed or unpacked."""

import pickletools
import re
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from labbook.errors import UsageError
from labbook_vision.data.arrays import Array, from_arrays, reading
from labbook_vision.data.limits import MAX_ARRAY_BYTES, check_limit
from labbook_vision.data.raw import TEST, TRAIN, Layout, RawDataset, files_at

ARCHIVE = re.compile(r".*cifar.*\.(tar|tar\.gz|tgz)", re.I)
BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
EDITIONS = (  # the training files, then the test file, then the class names
    [*BATCHES, "test_batch", "batches.meta"],
    [*(f"{batch}.bin" for batch in BATCHES), "test_batch.bin", "batches.meta.txt"],
    ["train", "test", "meta"],
    ["train.bin", "test.bin", "fine_label_names.txt"],
)
MEMBERS = {name for edition in EDITIONS for name in edition}
KEYS = (
    *("data", "labels", "fine_labels", "coarse_labels", "filenames", "batch_label"),
    *("label_names", "fine_label_names", "coarse_label_names", "num_cases_per_batch", "num_vis"),
)
LITERAL = re.compile(r".*(INT\d?|STRING|UNICODE8?|BYTES8?|BYTEARRAY8)|NEW(TRUE|FALSE)")
PIXELS = 3 * 32 * 32


def find_cifar(path: Path) -> Layout | None:
    """A CIFAR archive, a folder that holds one, or the folder that it unpacks to."""
    files = files_at(path)
    members = [file for file in files if file.name in MEMBERS]
    first_batches = {edition[0] for edition in EDITIONS}
    if path.is_dir() and any(file.name in first_batches for file in members):
        return Layout(members, lambda: read_cifar(read_files(members), path))
    archives = [file for file in files if ARCHIVE.fullmatch(file.name)]
    if len(archives) > 1:
        raise UsageError(f"{path} holds several CIFAR archives. Give the one that you mean.")
    if archives:
        return Layout(archives, lambda: read_cifar(read_archive(archives[0]), archives[0]))
    return None


def read_files(files: list[Path]) -> dict[str, bytes]:
    """The contents of files, by name."""
    total = sum(file.stat().st_size for file in files)
    check_limit(total, MAX_ARRAY_BYTES, "bytes", files[0].parent)
    return {file.name: file.read_bytes() for file in files}


def read_archive(path: Path) -> dict[str, bytes]:
    """The contents of an archive's CIFAR files, by name. Nothing is written to disk."""
    contents, total = {}, 0
    with reading(path, "a CIFAR archive"), tarfile.open(path) as archive:
        for member in archive:
            total += member.size + tarfile.BLOCKSIZE
            check_limit(total, MAX_ARRAY_BYTES, "bytes", path)
            name = member.name.rpartition("/")[2]
            if name in MEMBERS and member.isfile() and (file := archive.extractfile(member)):
                contents[name] = file.read()
        while archive.fileobj.read(2**20):  # gzip checks its CRC only at the very end
            pass
    return contents


def read_cifar(contents: Mapping[str, bytes], where: Path) -> RawDataset:
    """The images with their class names; for CIFAR-100, the 100 fine classes."""
    edition = max(EDITIONS, key=lambda names: len(contents.keys() & set(names)))
    if missing := [name for name in edition if name not in contents]:
        raise UsageError(f"{where} lacks CIFAR's file {missing[0]}. Get a fresh copy.")
    batches = []
    for name in edition[:-1]:
        with reading(where / name, "a CIFAR batch"):
            batches.append(read_batch(contents[name], name))
    with reading(where / edition[-1], "CIFAR's list of classes"):
        names = read_names(contents[edition[-1]], edition[-1])
    images, labels = (np.concatenate(each) for each in zip(*batches[:-1], strict=True))
    raw = from_arrays({TRAIN: (images, labels), TEST: batches[-1]}, names, where)
    return replace(raw, official=True)


def read_batch(content: bytes, name: str) -> tuple[Array, Array]:
    """Images [N, 3, 32, 32] and labels [N]."""
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has the coarse label first
        records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + PIXELS)
        return records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, label_bytes - 1]
    values = pickled_values(content)
    labels = np.array(values["fine_labels"] or values["labels"], dtype=np.int64)
    # numpy pickles an array's bytes right after a flag for column-major order.
    for flag, pixels in pairwise(values["data"]):
        if isinstance(pixels, str) and len(pixels) == len(labels) * PIXELS > 0:
            flat = np.frombuffer(pixels.encode("latin-1"), np.uint8)
            rows = flat.reshape((-1, PIXELS), order="F" if flag is True else "C")
            return rows.reshape(-1, 3, 32, 32), labels
    raise ValueError("it does not hold an image for each label")


def read_names(content: bytes, name: str) -> list[str]:
    """Class names in the order of their labels."""
    if name.endswith(".txt"):
        return content.decode().split()
    values = pickled_values(content)
    return [str(each) for each in values["fine_label_names"] or values["label_names"]]


def pickled_values(content: bytes) -> dict[str, list[Any]]:
    """The numbers and strings that follow each of CIFAR's keys in a pickle.

    The pickle is only split into tokens, never loaded, so nothing in it can run.
    """
    values: dict[str, list[Any]] = {key: [] for key in KEYS}
    current: list[Any] = []
    for opcode, argument, _ in pickletools.genops(content):
        if not LITERAL.fullmatch(opcode.name):
            continue
        value = opcode.name == "NEWTRUE" if argument is None else argument
        if isinstance(value, bytes | bytearray):
            value = value.decode("latin-1")  # as pickletools gives Python 2's strings
        if value in KEYS:
            current = values[value]
        else:
            current.append(value)
    return values
