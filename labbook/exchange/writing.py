"""Writes a file or a folder whole or not at all."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from labbook.errors import LabbookError, UsageError, explain


def write_file(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """An open file, which replaces `path` once the block has ended well. Folders are made."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder or a device. Name a file.")
    with _staged(path) as draft:
        with draft.open("wb") as file:
            yield file
        draft.replace(path.resolve())


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """An empty folder, whose content appears at `path` once the block has ended well."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UsageError(f"{path} exists and is not an empty folder. Name a new one with --to.")
    with _staged(path) as draft:
        draft.mkdir()
        yield draft
        if not path.exists():
            draft.rename(path.resolve())
            return
        for each in draft.iterdir():  # the user's shell may be in the empty folder: keep it
            shutil.move(each, path)


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A free name beside `path`. Whatever is still under it afterwards is deleted."""
    target = path.resolve()
    draft = target.with_name(f".labbook-{secrets.token_hex(4)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise LabbookError(f"Can't write {explain(error, path)}") from None
