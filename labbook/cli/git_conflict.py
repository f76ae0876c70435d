"""`labbook merge --git`: git can't merge two versions of a lab book, so this does."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from labbook.errors import LabbookError, UsageError
from labbook.registry.database import FILE_NAME, Database

_SIDES = {"2": "git's first version", "3": "git's second version"}
"""By their stage in git's index. Which is "ours" turns round in a rebase, so both are merged."""
_NEXT_STEPS = {
    "MERGE_HEAD": "Finish with `git commit`.",
    "rebase-merge": "Go on with `git rebase --continue`.",
    "rebase-apply": "Go on with `git rebase --continue`.",
    "CHERRY_PICK_HEAD": "Go on with `git cherry-pick --continue`.",
}


@contextmanager
def versions_in_conflict(book: Database) -> Iterator[dict[str, Database]]:
    """The versions of the lab book that git could not merge, as files of their own."""
    entries = _git(book, "ls-files", "--unmerged", "-z", "--", book.path.name).split(b"\0")
    with TemporaryDirectory() as folder:
        versions = {}
        for entry in filter(None, entries):
            stage = entry.split()[2].decode()  # after the mode and the hash
            if stage in _SIDES:
                path = Path(folder, stage)
                # With --filters, a file in Git LFS comes as itself, and not as a pointer.
                path.write_bytes(
                    _git(book, "cat-file", "--filters", f":{stage}:./{book.path.name}")
                )
                versions[_SIDES[stage]] = Database(path)
        if not versions:
            raise UsageError(f"git has no conflict over {book.path}, so there is nothing to do.")
        yield versions


def mark_resolved(book: Database) -> str:
    """Tell git that the conflict is over. Returns what the user does next."""
    _git(book, "add", "--", book.path.name)
    repository = Path(_git(book, "rev-parse", "--absolute-git-dir").decode().rstrip("\n"))
    for name, step in _NEXT_STEPS.items():
        if (repository / name).exists():
            return step
    # The conflict was with a stash, so these runs were not meant for a commit yet.
    _git(book, "reset", "--quiet", "--", book.path.name)
    return "If git has kept a stash, `git stash drop` deletes it: its runs are all here."


@contextmanager
def as_driver(ours: Path) -> Iterator[Database]:
    """A merge driver's first file, worked on elsewhere so that nothing is left beside it."""
    with TemporaryDirectory() as folder:
        copy = Path(folder, FILE_NAME)
        shutil.copyfile(ours, copy)
        yield Database(copy)
        shutil.copyfile(copy, ours)


def _git(book: Database, *arguments: str) -> bytes:
    if shutil.which("git") is None:
        raise LabbookError("--git needs git, which is not installed here.")
    command = ["git", "--literal-pathspecs", *arguments]
    done = subprocess.run(command, cwd=book.path.parent, capture_output=True)
    if done.returncode != 0:
        raise LabbookError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
