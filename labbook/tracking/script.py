"""A run that a script begins and ends itself."""

from __future__ import annotations

import _thread
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.code_fingerprint import fingerprint
from labbook.errors import BookLocked, LabbookError, UsageError
from labbook.execution.lifetime import RunLifetime, hold
from labbook.execution.recorder import Recorder
from labbook.registry import recording, script_books
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status
from labbook.tracking import call_sites
from labbook.tracking.not_kept import say
from labbook.tracking.records import Past, placeholder, settings_columns
from labbook.tracking.run import Run

LEFT_OPEN = (
    "The script finishes its other runs, but left this one open, so it was probably cut off by an "
    "error that was caught. If it was not, call finish() for it too."
)


class ScriptLifetime(RunLifetime):
    """The lifetime of a run that the lab book may not have yet, so none of it waits for a lock."""

    def __init__(self, book: Database, lineage: list[RunRecord], own_book: bool) -> None:
        super().__init__(book, lineage[-1])
        self._new_runs = [*map(placeholder, lineage[:-1]), self.record]
        self._own_book = own_book

    def _open(self, held: ExitStack) -> Recorder:
        held.enter_context(hold(self.book, self.record.id))
        if self._own_book:
            held.enter_context(script_books.in_use(self.book))
        columns = self._opening_columns(script_file())
        columns |= {"finished": None, "code": _script_fingerprint()}
        return Recorder(self.book, self.record, columns, self._new_runs)


@cache
def _script_fingerprint() -> str | None:
    """Taken once, since a later edit does not change what this process runs."""
    file = script_file()
    return fingerprint(file) if file else None


def script_file() -> Path | None:
    """The file that Python was started with. A notebook has none."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return Path(file) if file and "ipykernel" not in sys.modules else None


class ScriptRun(Run):
    """`lineage` ends with the run's own record. `main` is the lab book that it will end up in."""

    def __init__(
        self,
        main: Database,
        book: Database,
        lineage: list[RunRecord],
        given_id: str | None,
        config: Mapping[str, Any],
    ) -> None:
        self.lineage = lineage
        self.record = lineage[-1]
        self.crash: tuple[BaseException, int] | None = None
        """What ended a notebook's cell, and how often `log` had been called by then."""
        self.begun_at = call_sites.here()
        self.on_finish: Callable[[ScriptRun], None] = lambda run: None
        """Called when the script itself has ended the run, and as done."""
        self._earlier_params = self.record.params if self.record.heartbeat else {}
        self._handled = sys.exception()
        self._stopped = False
        self._lifetime = ScriptLifetime(book, lineage, own_book=book is not main)
        self._writer = self._lifetime.start()
        self._writer.interrupt = self._interrupt
        super().__init__(given_id or self.record.id, self.record.backend, config, self._writer)
        self._files = main.files

    def resume(self, past: Past) -> None:
        """Go on from what the run had recorded. Settings that the script leaves out stay."""
        self.resumed = True
        self._name, self._tags, self._notes = self.record.name, tuple(self.record.tags), past.note
        self._last.update(past.last_points)
        self.step = 1 + max((step for step, _ in self._last.values()), default=-1)
        # What only repeats a curve's end would be out of date, should this attempt be killed.
        last = self._last_values()
        ends = [name for name, value in past.results.items() if repr(last.get(name)) == repr(value)]
        self._edit(partial(recording.drop_results, names=ends))
        self._earlier_results = {k: v for k, v in past.results.items() if k not in ends}
        given = logged.settings(self.config)
        self.config.setdefaults({k: v for k, v in self._earlier_params.items() if k not in given})

    def announce(self) -> None:
        """Write the run's row now if the lab book is free, so that a wrong one is refused now."""
        self._config_changed({})
        try:
            with suppress(BookLocked):
                self._writer.flush(wait=False)
        except BaseException as fault:
            self.finished = True
            with suppress(LabbookError):
                self._lifetime.finish(fault, wait=False)
            raise

    def _check(self) -> None:
        if self.finished or self._writer.stop_asked:
            if self.forked:
                super()._check()
            elif self.finished:
                raise UsageError(f"Run {self.id} has finished. Call labbook.init() for a new one.")
            elif not self._stopped:
                self._stopped = True
                raise KeyboardInterrupt("`labbook stop` stopped this run.")

    def _interrupt(self) -> None:
        """For a script that logs seldom: as if Ctrl-C had been pressed."""
        if not (self._stopped or self.finished):
            self._stopped = True
            _thread.interrupt_main()

    def _config_changed(self, values: Mapping[str, Any]) -> None:
        if self.finished:
            return
        params = logged.settings(self.config)
        parent = self.lineage[-2] if len(self.lineage) > 1 else None
        columns = settings_columns(self.record, params, parent)
        for name, value in {**columns, "params": params}.items():
            setattr(self.record, name, value)  # for children that name this run as their parent
        self._writer.set_columns(**columns)
        self._edit(partial(recording.set_params, params=params))

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        self.end(self.fault() if exit_code is None else SystemExit(exit_code))

    def fault(self) -> BaseException | None:
        """The exception under way, as in a `finally` or an `except`; else a cell's."""
        return self.last_crash() if sys.exception() is self._handled else sys.exception()

    def retract(self) -> None:
        """Record as failed a run that was left open, and had been taken for done."""
        if self._lifetime.status != Status.DONE:
            return
        self._lifetime.status = Status.FAILED
        say(f"Run {self.record.id} is recorded as failed after all. {LEFT_OPEN}")
        try:
            self._writer.finish(wait=False, status=Status.FAILED, error=LEFT_OPEN, finished=None)
        except BookLocked:
            threading.Thread(target=self._writer.flush).start()

    def last_crash(self) -> BaseException | None:
        """What ended a notebook's cell, unless the run has logged since."""
        return self.crash[0] if self.crash and self.crash[1] == self.calls else None

    def end(self, fault: BaseException | None) -> None:
        if not self.finished and self.close(fault) == Status.DONE:
            self.on_finish(self)

    def close(self, fault: BaseException | None, wait: bool = False) -> Status:
        """End the run, whether the script has asked for that or not."""
        if isinstance(fault, SystemExit):
            fault = _cause_of_exit(fault)
        if self._stopped:  # even if the script caught that, and ended in good order
            fault = KeyboardInterrupt()
        try:
            self._config_changed({})  # a nested dict may have been changed in place
            self.write_results()
        finally:
            self.finished = True
            lifetime = self._lifetime
            if fault is not None:
                lifetime.fail(fault)
            if lifetime.status == Status.FAILED and self._writer.divergence():
                lifetime.status = Status.DIVERGED  # the script has raised on its NaN
            lifetime.finish(wait=wait)
        if lifetime.status != Status.DONE:
            say(f"Run {self.record.id} is recorded as {lifetime.status}.")
        return lifetime.status


def _cause_of_exit(exit: SystemExit) -> BaseException | None:
    """Frameworks catch a crash or Ctrl-C, print it, and then exit with 1."""
    if exit.code in (0, None):
        return None
    return exit.__context__ or LabbookError(f"The script exited with {exit.code}.")
