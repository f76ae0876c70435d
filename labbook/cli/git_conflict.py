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

_BASE = "1"
_SIDES = {"2": "git's first version", "3": "git's second version"}
"""By their stage in git's index. Which is "ours" turns round in a rebase, so both are merged."""
_NEXT_STEPS = {
    "MERGE_HEAD": "Finish with `git commit`.",
    "rebase-merge": "Go on with `git rebase --continue`.",
    "rebase-apply": "Go on with `git rebase --continue`.",
    "CHERRY_PICK_HEAD": "Go on with `git cherry-pick --continue`.",
}


@contextmanager
def versions_in_conflict(book: Database) -> Iterator[tuple[dict[str, Database], Database]]:
    """The two versions that git could not merge, and the one that both began as, which may be
    absent. Each is a file of its own."""
    entries = _git(book, "ls-files", "--unmerged", "-z", "--", book.path.name).split(b"\0")
    stages = [entry.split()[2].decode() for entry in entries if entry]  # after the mode and hash
    if not stages:
        raise UsageError(f"git has no conflict over {book.path}, so there is nothing to do.")
    with TemporaryDirectory() as folder:
        for stage in stages:
            # With --filters, a file in Git LFS comes as itself, and not as a pointer.
            content = _git(book, "cat-file", "--filters", f":{stage}:./{book.path.name}")
            Path(folder, stage).write_bytes(content)
        sides = {_SIDES[each]: Database(Path(folder, each)) for each in stages if each in _SIDES}
        yield sides, Database(Path(folder, _BASE))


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
