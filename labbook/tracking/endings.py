"""Ends the runs that a script leaves open, as its process or its notebook's cell ended."""

from __future__ import annotations

import atexit
import builtins
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from labbook.tracking.not_kept import say
from labbook.tracking.script import ScriptRun


class _Process:
    def __init__(self) -> None:
        self.runs: list[ScriptRun] = []
        self.exit: SystemExit | None = None
        self.earlier_crash = getattr(sys, "last_value", None)
        self.calls_before_cell: dict[ScriptRun, int] = {}


_process = _Process()


def open_runs() -> list[ScriptRun]:
    return [run for run in _process.runs if not run.finished]


def shell() -> Any:
    """IPython's shell, if this is a notebook."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def watch(run: ScriptRun) -> None:
    """Have this run ended for the script, unless that does it itself."""
    # A forked child holds on to its parent's runs, since freeing them would free their locks.
    _process.runs = [each for each in _process.runs if each.forked or not each.finished] + [run]
    _process.exit = None  # one that was caught
    _hook(os.getpid())
    if notebook := shell():
        notebook.events.register("pre_run_cell", _before_cell)  # twice is the same as once
        notebook.events.register("post_run_cell", _after_cell)


@cache
def _hook(process_id: int) -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _end_child_process, exitpriority=0)  # such a child may skip atexit
        return
    atexit.register(_end_process)
    sys.exit = _noting_the_code(sys.exit)
    for name in ("exit", "quit"):
        if hasattr(builtins, name) and not shell():
            setattr(builtins, name, _noting_the_code(getattr(builtins, name)))


def _noting_the_code(exit: Callable[..., Any]) -> Callable[..., Any]:
    """Python tells no exit handler how the process ends."""

    def noting(*args: Any, **options: Any) -> None:
        try:
            exit(*args, **options)
        except SystemExit as raised:
            if threading.current_thread() is threading.main_thread():
                _process.exit = raised
            raise

    return noting


def _end_process() -> None:
    crash = getattr(sys, "last_value", None)  # set for an exception that nothing caught
    if crash is _process.earlier_crash or shell():
        crash = None
    for run in open_runs():
        run.end(crash or run.last_crash() or _process.exit, wait=True)


def _end_child_process() -> None:
    """Nothing tells that such a process ended well, so its run can't count as done."""
    for run in open_runs():
        say("In a child process, end a run by `with` or finish(), or it can't count as done.")
        run.end(sys.exception() or KeyboardInterrupt(), wait=True)


def _before_cell(*info: object) -> None:
    _process.calls_before_cell = {run: run.calls for run in open_runs()}


def _after_cell(result: Any) -> None:
    """A cell's error is a run's only if the cell began that run or logged to it."""
    _process.exit = None
    if result is not None and result.error_in_exec is not None:
        for run in open_runs():
            if _process.calls_before_cell.get(run) != run.calls:
                run.crash = (result.error_in_exec, run.calls)
