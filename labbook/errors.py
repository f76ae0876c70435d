"""Errors that reach the user as one message: the cause, then the next step."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches


class LabbookError(Exception):
    """Something went wrong that the user can put right. The command exits with 1."""

    exit_code = 1


class UsageError(LabbookError):
    """The request itself is wrong. The command exits with 2."""

    exit_code = 2


class UnknownName(UsageError):
    """A name that is not among those known. `suggestions` are the known names close to it."""

    def __init__(self, message: str, suggestions: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.suggestions = list(suggestions)


class DataNotFound(UsageError):
    """No data set of this name is on this machine."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class NeedsDownload(LabbookError):
    """A dry run can go no further without `missing`, and it downloads nothing."""

    def __init__(self, missing: Iterable[str]) -> None:
        self.missing = list(dict.fromkeys(missing))
        super().__init__(f"A dry run downloads nothing, and needs {', '.join(self.missing)}.")


class IsASweep(UsageError):
    """A sweep was named where one run is needed."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(f'"{name}" is a sweep. {advice}')


class BookError(LabbookError):
    """The lab book or its folder can't be used, so no run can go on."""


class BookLocked(BookError):
    """Another process has the lab book's lock, and the caller would not wait."""


class RunStopped(LabbookError):
    """`labbook stop` has asked this one run to stop."""


class RunBusy(LabbookError):
    """Another process is working on the run."""


class RunRemoved(LabbookError):
    """The run is no longer in the lab book."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} has been removed from the lab book.")


class Unavailable(LabbookError):
    """A measure can't be computed now. The run keeps its other results; `eval` tries again."""


class NotApplicable(Unavailable):
    """A measure has no meaning for this run, so there is nothing to try again."""


class Diverged(LabbookError):
    """Training reached a loss that is not finite."""


_NO_MEMORY = ("can't allocate memory", "out of memory")
"""Torch's words for it, in a RuntimeError: on a CPU, and on a GPU."""
_NEXT_STEPS = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free some space and try again."),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "Check its permissions."),
}


class CommError(LabbookError):
    """Never raised: there is no server. Scripts written for wandb name it in `except` clauses."""


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and any(each in str(error) for each in _NO_MEMORY))
    )


def explain(error: OSError, subject: object = None) -> str:
    """The system's complaint about a file, with a next step."""
    subject = subject or error.filename
    message = f"{error.strerror or error}."
    if subject:
        message = f"{subject}: {message}"
    if error.errno in _NEXT_STEPS:
        return f"{message} {_NEXT_STEPS[error.errno]}"
    return f"{message} Check the path." if subject else message


def close_names(name: str, known: Iterable[str]) -> list[str]:
    """What a name may have been meant as: its initials (wd for weight-decay), else near ones."""
    by_lower = {each.lower(): each for each in known}
    words = re.findall(r"[^\W_]+", name.lower())
    initials = "".join(word[0] for word in words)
    short = [each for each in by_lower if len(words) > 1 and each.lstrip("-") == initials]
    slips = get_close_matches(name.lower(), by_lower, cutoff=0.85)
    if short and not slips:
        return [by_lower[short[0]]]
    longer = [each for each in by_lower if len(name) > 2 and each.startswith(name.lower())]
    return [by_lower[each] for each in get_close_matches(name.lower(), by_lower) or longer[:3]]


def unknown(kind: str, name: str, known: Iterable[str]) -> UnknownName:
    """The error for a misspelt name: it offers the nearest names, or else lists some."""
    names = sorted(set(known))
    close = close_names(name, names)
    if close:
        hint = " Did you mean " + " or ".join(f'"{each}"' for each in close) + "?"
    elif names:
        hint = " Choose from: " + ", ".join(names[:30]) + (", ..." if names[30:] else ".")
    else:
        hint = ""
    return UnknownName(f'There is no {kind} "{name}".{hint}', close)
