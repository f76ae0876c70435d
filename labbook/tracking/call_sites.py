"""Where a script calls `init` and `finish`, which tells whether it means to finish every run.

A caught exception leaves no trace. But a `finish` in the loop that begins the runs was meant for
each of them, and one after that loop only for the last.
"""

from __future__ import annotations

import ast
import linecache
import sys
from contextlib import suppress
from pathlib import Path
from traceback import walk_stack

Site = list[tuple[str, int]]
"""The file and line of each call under way, outermost first."""
_OURS = Path(__file__).parent


def here() -> Site:
    calls = [(frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe())]
    return [call for call in reversed(calls) if Path(call[0]).parent != _OURS]


def _fork(one: Site, other: Site) -> int | None:
    """The depth at which the two first differ."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((depth for depth, (first, second) in pairs if first != second), None)


def follows(finish: Site, init: Site) -> bool:
    """False for a `finish` above `init`, which only clears the way for the next run."""
    depth = _fork(init, finish)
    return depth is None or (finish[depth][0] == init[depth][0] and finish[depth] > init[depth])


def was_skipped(finish: Site, init: Site, earlier: Site) -> bool:
    """Whether the `finish` of the run begun at `init` shows that an earlier run missed its own."""
    depth = _fork(init, finish)
    if depth is None or earlier[:depth] != init[:depth] or len(earlier) <= depth:
        return True
    file, line = finish[depth]
    left = _blocks(file, earlier[depth][1]) - _blocks(file, line)
    if earlier[depth] == init[depth]:
        return all(is_try for _, is_try in left)  # so `finish` is in the same loop
    return any(is_try for _, is_try in left)


def _blocks(file: str, line: int) -> set[tuple[int, bool]]:
    """The loops and `try` blocks around a line: where each begins, and whether it is a `try`."""
    found = set()
    with suppress(SyntaxError):  # edited since it began to run
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if not isinstance(node, ast.For | ast.While | ast.ListComp | ast.Try):
                continue
            if node.lineno <= line <= (node.end_lineno or 0):
                found.add((node.lineno, isinstance(node, ast.Try)))
    return found
