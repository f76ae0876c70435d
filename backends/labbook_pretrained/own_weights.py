"""A user's own file of weights. A lab book records its name and hash, and this machine its path."""

import hashlib
import re
from functools import cache
from pathlib import Path

from platformdirs import user_config_path

from labbook.errors import Unavailable, UsageError, explain

HASH_DIGITS = 16
RECORDED = re.compile(rf"(.+)@([0-9a-f]{{{HASH_DIGITS}}})")


def sha256_of(path: str) -> str:
    """A file's hash, computed once for as long as the file is unchanged."""
    status = Path(path).stat()
    return _hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _hash(path: str, *stamp: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def register(given: str) -> str:
    """NAME@HASH for what was given to --weights, and from now on the file is found by that."""
    path = Path(given).expanduser().absolute()
    if RECORDED.fullmatch(given) and not path.exists():
        return given
    try:
        digest = sha256_of(str(path))[:HASH_DIGITS]
        note = _note(digest)
        if not note.exists() or note.read_text(encoding="utf-8") != str(path):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(str(path), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--weights: {explain(error)}") from None
    return f"{path.name}@{digest}"


def locate(recorded: str, model: str) -> str:
    """The path of the file that NAME@HASH stands for."""
    name, _, digest = recorded.rpartition("@")
    if _note(digest).exists():
        path = _note(digest).read_text(encoding="utf-8")
        if Path(path).is_file() and sha256_of(path).startswith(digest):
            return path
    raise Unavailable(
        f"The weights {name} are not on this machine, or have moved or changed. Say where they "
        f"are by giving them once more: labbook run pretrained --model {model} --weights FILE ..."
    )


def _note(digest: str) -> Path:
    return user_config_path("labbook") / "weights" / digest
