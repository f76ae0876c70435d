"""Toy backends, and labbook as a real process."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from labbook import plugins
from labbook.registry import queries, stages

PLUGINS = Path(__file__).parent / "plugins"


@pytest.fixture(autouse=True)
def toys(monkeypatch, folder):
    monkeypatch.syspath_prepend(PLUGINS)
    monkeypatch.setenv("PYTHONPATH", str(PLUGINS))
    monkeypatch.setenv("TOY_TRACE", str(folder / "trace"))
    plugins.installed.cache_clear()
    yield
    plugins.installed.cache_clear()


@pytest.fixture
def traced(folder):
    """The lines that the toys wrote for one kind of event, split into words."""

    def lines(event="train"):
        path = folder / "trace"
        found = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [words[1:] for words in found if words[0] == event]

    return lines


@pytest.fixture
def launch():
    """Start Python in a process group of its own, as a shell would."""
    started = []

    def python(*args, preexec_fn=None, **environment):
        process = subprocess.Popen(
            [sys.executable, *map(str, args)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=preexec_fn,
        )
        started.append(process)
        return process

    yield python
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def start(launch):
    return partial(launch, "-m", "labbook")


@pytest.fixture
def until():
    def wait(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)
        return value

    return wait


@pytest.fixture
def runs(book):
    def read(status=None, other=book):
        if not other.exists():
            return []
        with other.read() as db:
            found = queries.runs(db, other.files).values()
        return [run for run in found if status in (None, run.status)]

    return read


@pytest.fixture
def contents():
    """All that training produced, by identity, so that two lab books can be compared."""

    def read(book):
        with book.read() as db:
            results, curves, saved = queries.results(db), queries.curves(db), stages.checkpoints(db)
            return sorted(
                (run.identity, run.status, results[run.id], curves[run.id], saved[run.id])
                for run in queries.runs(db, book.files).values()
            )

    return read
