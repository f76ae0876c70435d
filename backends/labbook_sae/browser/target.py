"""The file that the page is written to. This module imports no torch."""

import os
from pathlib import Path

from labbook.errors import LabbookError, UsageError, explain
from labbook_vision.data.paths import replacing


def check_target(out: Path) -> None:
    """Refuse a name under which a slip could replace a lab book or a picture."""
    if out.suffix.lower() not in (".html", ".htm") or (out.exists() and not out.is_file()):
        raise UsageError(f"{out} is no HTML file. Give one, such as --out features.html.")
    folder = next(each for each in out.resolve().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):  # now, rather than after the pass
        raise LabbookError(f"Can't write {out}: {folder} is no folder that you may write to.")


def write_target(out: Path, text: str) -> None:
    """Create or replace the file, whole or not at all."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out.resolve()) as file:
            file.write(text.encode())
    except OSError as error:
        raise LabbookError(f"Can't write {explain(error, out)}") from None
