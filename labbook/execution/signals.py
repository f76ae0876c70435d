"""Stopping on a signal: at the next step if the loop can save its state, else at once."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Stopped(BaseException):
    """A signal asked us to stop. Not an Exception, so that no backend catches it by accident."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Stop:
    """The process's one stop request."""

    def __init__(self) -> None:
        self.number: int | None = None
        self.heard: set[int] = set()
        """Every signal since `listening` last began; `number` is only the first."""
        self._postponed = 0

    @contextmanager
    def listening(self, *more: signal.Signals) -> Iterator[None]:
        # A signal that is ignored stays so: that is how nohup works.
        numbers = [each for each in STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
        self.heard = set()
        before = {number: signal.signal(number, self._handle) for number in [*numbers, *more]}
        try:
            yield
        finally:
            self.number = None
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Within this, a signal only sets `number`; call `check` at a good moment."""
        self._postponed += 1
        try:
            yield
        finally:
            self._postponed -= 1

    def check(self) -> None:
        if self.number is not None:
            raise Stopped(self.number)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.heard.add(number)
        first = self.number is None
        if first:
            self.number = number
        # Schedulers repeat their signals; only a person's second Ctrl-C means "don't even save".
        if (first and not self._postponed) or (not first and number == signal.SIGINT):
            raise Stopped(number)


stop = _Stop()
