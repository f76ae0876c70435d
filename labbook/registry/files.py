"""The git-ignored folder beside the database: checkpoints, locks and work in progress."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from labbook.errors import BookError, LabbookError, explain

CLAIM_PATIENCE = 0.25
"""Seconds to wait for a lock, which a mere `is_held` in another process takes for a moment."""
NO_LOCKS = (
    "The file system that holds {} has no file locks, which a lab book needs. Put it on another "
    "one with --db, or have this one mounted with locks (on Lustre, the option flock)."
)
_NO_LOCK_CODES = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@dataclass(frozen=True)
class Files:
    """Paths in the folder. Nothing is created until something is written."""

    folder: Path

    def checkpoint(self, sha256: str) -> Path:
        # The hash may come from a colleague's lab book, so it must not be able to name a path.
        if not sha256.isalnum():
            raise LabbookError(f'"{sha256}" is not the hash of a checkpoint.')
        return self.folder / "checkpoints" / f"{sha256}.safetensors"

    def job(self, run_id: str) -> Path:
        """The folder of a run's own lab book, while a cluster has the run."""
        return self.folder / "jobs" / run_id

    def lock(self, name: str) -> Path:
        return self.folder / "locks" / name

    def staging(self, holder: str) -> Path:
        """Where the holder of a lock prepares files. `gc` leaves it alone while it is held."""
        return self.make("staging", holder)

    def make(self, *parts: str) -> Path:
        """A subfolder, created if need be."""
        path = self.folder.joinpath(*parts)
        path.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.folder / ".gitignore").exists():
            write_durably(ignore, b"*\n")
        return path

    def keep(self, staged: Path, sha256: str) -> None:
        """Move a staged file into place. Call it in the transaction that records the file."""
        self.make("checkpoints")
        staged.replace(self.checkpoint(sha256))

    @contextmanager
    def hold(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Try to hold a lock, which the system lets go of if this process dies."""
        from filelock import FileLock, Timeout

        check_locks(self.make("locks"))
        lock = FileLock(self.lock(name), thread_local=False)  # any thread may end a run
        try:
            lock.acquire(timeout=-1 if wait else CLAIM_PATIENCE)
        except Timeout:
            yield False
            return
        holder = os.getpid()
        try:
            yield True
        finally:
            if os.getpid() == holder:  # a forked child also comes by here, when it exits
                shutil.rmtree(self.folder / "staging" / name, ignore_errors=True)
                lock.release()

    def is_held(self, name: str) -> bool:
        """Whether a live process holds the lock."""
        from filelock import FileLock

        path = self.lock(name)
        if not path.exists():
            return False
        try:
            with FileLock(path, timeout=0):
                return False
        except OSError:  # a Timeout, or a folder that we may not write to: believe the row
            return True


@cache
def check_locks(folder: Path) -> None:
    """Refuse a folder whose file system lacks our kind of lock, or SQLite's.

    There, filelock would use a marker file, which a killed process leaves for good.
    """
    if sys.platform == "win32":
        return
    import fcntl

    for lock in (fcntl.flock, fcntl.lockf):
        with tempfile.TemporaryFile(dir=folder) as file:  # on NFS the two would block each other
            try:
                lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in _NO_LOCK_CODES:
                    raise
                raise BookError(NO_LOCKS.format(folder)) from None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_durably(path: Path, content: bytes) -> None:
    """Write a file that survives a power cut, as the row that will name it does, or no file."""
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        path.unlink(missing_ok=True)
        raise BookError(f"Can't write in {explain(error, path.parent)}") from None
