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

from labbook.errors import LabbookError
from labbook.registry.records import Status
from labbook.tracking import call_sites
from labbook.tracking.not_kept import say
from labbook.tracking.script import LEFT_OPEN, ScriptRun


class _Process:
    def __init__(self) -> None:
        self.runs: list[ScriptRun] = []
        self.exit: SystemExit | None = None
        self.earlier_crash = getattr(sys, "last_value", None)
        self.calls_before_cell: dict[ScriptRun, int] = {}
        self.finishes = False
        """Whether the script, or the notebook's cell, has finished a run itself."""
        self.taken_for_done: list[ScriptRun] = []
        """The runs that it left open before that."""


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
    run.on_finish = _finished_by_script
    # A run that is resumed gets a new ending.
    left = [each for each in _process.taken_for_done if each.record.id != run.record.id]
    _process.taken_for_done = left
    _hook(os.getpid())
    if notebook := shell():
        notebook.events.register("pre_run_cell", _before_cell)  # twice is the same as once
        notebook.events.register("post_run_cell", _after_cell)


def end_for_script(run: ScriptRun, fault: BaseException | None, wait: bool = False) -> None:
    """End a run that was left open. That is in good order only if the script finishes none."""
    if fault is None and _process.finishes:
        say(LEFT_OPEN)
        fault = LabbookError(LEFT_OPEN)
    if run.close(fault, wait) == Status.DONE:
        say(f"Run {run.record.id} was left open, and is recorded as done.")
        _process.taken_for_done.append(run)


def _finished_by_script(run: ScriptRun) -> None:
    finish = call_sites.here()
    if not call_sites.follows(finish, run.begun_at):
        return
    left, _process.taken_for_done = _process.taken_for_done, []
    skipped = [each for each in left if call_sites.was_skipped(finish, run.begun_at, each.begun_at)]
    for each in skipped:
        each.retract()
    if skipped or not left:
        _process.finishes = True


@cache
def _hook(process_id: int) -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _end_child_process, exitpriority=0)  # such a child may skip atexit
        return
    atexit.register(_end_process)
    plain, sys.exit = sys.exit, _noting_the_code(sys.exit)
    script = vars(sys.modules["__main__"])
    script.update({name: sys.exit for name, each in script.copy().items() if each is plain})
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
        failure = _process.exit if _process.exit and _process.exit.code else None
        end_for_script(run, crash or run.last_crash() or failure, wait=True)


def _end_child_process() -> None:
    """Nothing tells that such a process ended well, so its run can't count as done."""
    for run in open_runs():
        say("In a child process, end a run by `with` or finish(), or it can't count as done.")
        run.close(sys.exception() or KeyboardInterrupt(), wait=True)


def _before_cell(*info: object) -> None:
    _process.finishes, _process.taken_for_done = False, []
    _process.calls_before_cell = {run: run.calls for run in open_runs()}


def _after_cell(result: Any) -> None:
    """A cell's error is a run's only if the cell began that run or logged to it."""
    _process.exit = None
    if result is not None and result.error_in_exec is not None:
        for run in open_runs():
            if _process.calls_before_cell.get(run) != run.calls:
                run.crash = (result.error_in_exec, run.calls)
