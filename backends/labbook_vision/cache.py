"""A disk cache for what one pass over images gives, shared by all of a user's processes.

Another process may delete any file at any time, perhaps from another machine. So files are read,
never mapped, and whatever can't be read is computed instead.
"""

import contextlib
import hashlib
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

from labbook.errors import UsageError

LIMIT_VARIABLE = "LABBOOK_ACTIVATION_CACHE_GB"
DEFAULT_LIMIT_GB = 5
NEEDED_SHARE, SPARE_SHARE = 0.4, 0.1
"""Of the limit, what a pass may keep of the outputs asked for, and of others. So a run's two
passes, over the training images and the holdout, never push each other out."""
FREE_BYTES = 2**30
"""What a pass leaves free on the disk."""
ABANDONED_SECONDS = 3 * 24 * 3600
KEPT, LARGE, PARTIAL = ".npy", ".large", ".part"
"""Suffixes. Large files are outside the limit, and last only as long as their sweep."""

Outputs = dict[str, Tensor]


def folder() -> Path:
    """Where the cache lies. Deleting it costs only time."""
    return platformdirs.user_cache_path("labbook") / "activations"


def limit() -> int:
    """The most bytes that the cache may keep."""
    text = os.environ.get(LIMIT_VARIABLE, str(DEFAULT_LIMIT_GB))
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return int(float(text) * 1e9)
    raise UsageError(f'${LIMIT_VARIABLE} is "{text}". Set it to a number of gigabytes, such as 5.')


def key_of(*parts: object) -> str:
    """A file name for everything that a pass depends on."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Forecast:
    """What a pass will take, as its first batches show."""

    seconds: float
    size: int
    """Bytes of the outputs that are needed."""
    suffix: str | None
    """KEPT or LARGE, or None if the disk has no room for them."""


@dataclass(frozen=True)
class CachedPass:
    """A pass over `count` images, `batch` at a time, that gives named outputs for each batch."""

    key: str
    count: int
    batch: int
    compute: Callable[[range], Iterator[Outputs]]
    """Gives the batches with these numbers. Outputs come in the order of their worth."""

    @property
    def numbers(self) -> range:
        """The numbers of all batches."""
        return range(math.ceil(self.count / self.batch))

    def has(self, name: str) -> bool:
        """Whether an output is on disk, whole."""
        return self._read(name, self.numbers[-1]) is not None

    def batches(self, name: str, numbers: range) -> Iterator[Tensor]:
        """Some batches of one output: from disk while it is there, and else from the pass."""
        for number in numbers:
            stored = self._read(name, number)
            if stored is None:
                for outputs in self.compute(range(number, numbers.stop)):
                    yield outputs[name].contiguous()
                return
            yield stored

    def fill(
        self, needed: Collection[str], tell: Callable[[Forecast], None] = lambda _: None
    ) -> None:
        """Run the pass and store its outputs, unless the needed ones are there, or can't be."""
        if all(map(self.has, needed)):
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:  # no room or no rights
            folder().mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError, NotImplementedError):  # the lock only saves work
                held.enter_context(FileLock(folder() / f"{self.key}.lock"))
            # Another process may just have made them.
            if missing := [name for name in needed if not self.has(name)]:
                self._store(missing, tell)

    def _store(self, needed: list[str], tell: Callable[[Forecast], None]) -> None:
        outputs = self.compute(self.numbers)
        first = [next(outputs)]
        began = time.monotonic()  # the first batch also loads the model and builds its kernels
        first += islice(outputs, 2)
        seconds = (time.monotonic() - began) / max(len(first) - 1, 1) * len(self.numbers)
        sizes = {name: each[0].nbytes * self.count for name, each in first[0].items()}
        size = sum(sizes[name] for name in needed)
        suffix = KEPT if size <= limit() * NEEDED_SHARE else LARGE
        names = list(needed)
        if suffix == KEPT:
            names += self._spares({name: sizes[name] for name in sizes if name not in needed})
        total = sum(sizes[name] for name in names)
        _trim(limit() - total if suffix == KEPT else limit())
        fits = total + FREE_BYTES <= shutil.disk_usage(folder()).free
        tell(Forecast(seconds, size, suffix if fits else None))
        if fits:
            self._write(names, suffix, chain(first, outputs))
            _trim(limit())  # other processes may have written meanwhile

    def _spares(self, sizes: dict[str, int]) -> list[str]:
        spares, room = [], limit() * SPARE_SHARE
        for name, size in sizes.items():
            if size <= room and not self.has(name):
                spares.append(name)
                room -= size
        return spares

    def _write(self, names: list[str], suffix: str, outputs: Iterator[Outputs]) -> None:
        """Stream a pass into .npy files, each of which gets its name only once it is whole."""
        with contextlib.ExitStack() as stack:
            partial, files = {}, {}
            for name in names:
                handle, path = tempfile.mkstemp(PARTIAL, dir=folder())
                partial[name] = Path(path)
                stack.callback(partial[name].unlink, missing_ok=True)
                files[name] = stack.enter_context(os.fdopen(handle, "wb"))
            for number, batch in enumerate(outputs):
                for name, file in files.items():
                    values = batch[name].cpu().contiguous()
                    if values.dtype == torch.bfloat16:  # which numpy lacks
                        values = values.view(torch.int16)
                    if number == 0:
                        header = np.lib.format.header_data_from_array_1_0(values.numpy())
                        header["shape"] = (self.count, *values.shape[1:])
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(values.numpy().data)
            for name, file in files.items():
                file.close()
                partial[name].replace(folder() / f"{self.key}-{name}{suffix}")

    def _read(self, name: str, number: int) -> Tensor | None:
        for suffix in (KEPT, LARGE):
            path = folder() / f"{self.key}-{name}{suffix}"
            with contextlib.suppress(OSError, ValueError, EOFError):  # missing, or cut short
                return _read_rows(path, number * self.batch, self.batch)
        return None


def _read_rows(path: Path, start: int, most: int) -> Tensor:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        rows = np.empty((min(most, shape[0] - start), *shape[1:]), dtype)
        file.seek(start * rows[0].nbytes, os.SEEK_CUR)
        if file.readinto(rows.data) != rows.nbytes:
            raise EOFError
    with contextlib.suppress(OSError):
        now = time.time_ns()  # finer than the clock that the file system would use
        os.utime(path, ns=(now, now))  # recently used files go last
    values = torch.from_numpy(rows)
    return values.view(torch.bfloat16) if dtype == np.int16 else values


def release(prefix: str) -> None:
    """Delete the large files of the passes whose keys start so."""
    with contextlib.suppress(OSError):
        for path in folder().glob(f"{prefix}*{LARGE}"):
            path.unlink(missing_ok=True)


def _trim(room: int) -> None:
    """Delete what was abandoned, and the least recently used files beyond `room` bytes."""
    kept = []
    for path in folder().iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if path.suffix == KEPT:
                kept.append((status.st_mtime_ns, status.st_size, path))
            elif time.time() - status.st_mtime > ABANDONED_SECONDS:
                path.unlink()
    total = sum(size for _, size, _ in kept)
    for _, size, path in sorted(kept):
        if total <= room:
            break
        path.unlink(missing_ok=True)
        total -= size
