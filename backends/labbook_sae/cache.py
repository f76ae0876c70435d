"""A bounded disk cache for what one pass over images gives, shared by all of a user's processes."""

import contextlib
import hashlib
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock
from numpy.typing import NDArray

from labbook.errors import UsageError

LIMIT_VARIABLE = "LABBOOK_ACTIVATION_CACHE_GB"
DEFAULT_LIMIT_GB = 5

Array = NDArray[np.float32]
Pass = Callable[[], Iterator[dict[str, Array]]]
"""Goes over the images in batches, and gives several named outputs for each batch."""


def folder() -> Path:
    """Where the cache lies. Deleting it costs only time."""
    return platformdirs.user_cache_path("labbook") / "activations"


def limit() -> int:
    """The most bytes that the cache may hold."""
    text = os.environ.get(LIMIT_VARIABLE, str(DEFAULT_LIMIT_GB))
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return int(float(text) * 1e9)
    raise UsageError(f'${LIMIT_VARIABLE} is "{text}". Set it to a number of gigabytes, such as 5.')


def key_of(*parts: object) -> str:
    """A file name for everything that a pass depends on."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def batches(key: str, name: str, count: int, batch: int, compute: Pass) -> Iterator[Array]:
    """One output of a pass over `count` images, in the batches that `compute` gives.

    On a miss the pass runs once, and its other outputs are kept too, as far as they fit. Where
    the cache is too small or can't be written, the same batches come straight from the pass.
    """
    stored = _read(key, name)
    if stored is None:
        with contextlib.suppress(OSError):
            stored = _fill(key, name, count, compute)
    if stored is None:
        return (outputs[name] for outputs in compute())
    return (np.array(stored[start : start + batch]) for start in range(0, count, batch))


def _path(key: str, name: str) -> Path:
    return folder() / f"{key}-{name}.npy"


def _read(key: str, name: str) -> Array | None:
    try:
        stored: Array = np.load(_path(key, name), mmap_mode="r")
    except (OSError, ValueError, EOFError):  # missing, or cut short
        return None
    with contextlib.suppress(OSError):
        now = time.time_ns()  # finer than the clock that the file system would use
        os.utime(_path(key, name), ns=(now, now))  # recently used files go last
    return stored


def _fill(key: str, name: str, count: int, compute: Pass) -> Array | None:
    folder().mkdir(parents=True, exist_ok=True)
    with FileLock(folder() / f"{key}.lock"):
        if (stored := _read(key, name)) is not None:  # another process has just made it
            return stored
        outputs = compute()
        first = next(outputs)
        shapes = {each: (count, *rows.shape[1:]) for each, rows in first.items()}
        kept = _worth_keeping(name, {each: 4 * math.prod(shapes[each]) for each in shapes})
        if kept:
            _trim(limit() - sum(kept.values()))
            _write(key, {each: shapes[each] for each in kept}, chain([first], outputs))
        stored = _read(key, name)
        _trim(limit())  # other processes may have written meanwhile
        return stored


def _worth_keeping(name: str, sizes: dict[str, int]) -> dict[str, int]:
    """The output asked for, then the smallest and the latest, within half of the cache."""
    kept: dict[str, int] = {}
    latest_first = reversed(sizes)
    for each in sorted(latest_first, key=lambda each: (each != name, sizes[each])):
        if sum(kept.values()) + sizes[each] > limit() // 2:
            break
        kept[each] = sizes[each]
    return kept


def _write(
    key: str, shapes: dict[str, tuple[int, ...]], outputs: Iterator[dict[str, Array]]
) -> None:
    """Stream a pass into .npy files, each of which gets its name only once it is whole."""
    with contextlib.ExitStack() as stack:
        files: dict[str, Any] = {}
        for name, shape in shapes.items():
            handle, partial = tempfile.mkstemp(".part", dir=folder())
            stack.callback(Path(partial).unlink, missing_ok=True)
            files[name] = partial, stack.enter_context(os.fdopen(handle, "wb"))
            header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(files[name][1], header)
        for rows in outputs:
            for name, (_, file) in files.items():
                file.write(np.ascontiguousarray(rows[name]).data)
        for name, (partial, file) in files.items():
            file.close()
            Path(partial).replace(_path(key, name))


def _trim(room: int) -> None:
    """Delete the least recently used files until the rest take at most `room` bytes."""
    files = []
    for path in folder().iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if total <= room:
            break
        path.unlink(missing_ok=True)
        total -= size
