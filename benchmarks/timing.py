"""What the benchmarks share: timing contenders in turn, and calling labbook and the peers."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
LABBOOK = Path(sys.executable).with_name("labbook")
NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "WANDB_MODE": "disabled",
    "DO_NOT_TRACK": "true",
}


@dataclass
class Measurement:
    """Seconds that labbook and each peer took for one piece of work."""

    work: str
    seconds: float | None
    peers: dict = field(default_factory=dict)
    items: tuple | None = None
    """How many of what the work holds, to show a rate in place of a time."""
    remark: str = ""
    """Shown in place of labbook's time, for what is no time."""
    operations: float = 0
    """In the work's matrix products."""
    fastest: float = 0
    """Operations a second in the processor's fastest matrix product."""

    @classmethod
    def of(cls, work, timings, items=None, **rest):
        peers = {name: seconds for name, seconds in timings.items() if name != "labbook"}
        return cls(work, timings["labbook"], peers, items, **rest)


def spelt(seconds, items=None):
    if items:
        return f"{items[0] / seconds:,.0f} {items[1]}/s"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def small_and_large(measure, counts, unit):
    """Rows of two times each. `measure(count)` gives the seconds by work."""
    small, large = map(measure, counts)
    for work, seconds in small.items():
        times = f"{spelt(seconds)}, {spelt(large[work])}"
        yield Measurement(f"{work}, {counts[0]:,} and {counts[1]:,}{unit}", None, remark=times)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def in_turn(contenders, warm_up=0):
    """Median seconds by name. Each contender returns its own; taking turns shares the noise."""
    rounds = int(os.environ["LABBOOK_BENCH_ROUNDS"])
    laps = [{name: run() for name, run in contenders.items()} for _ in range(warm_up + rounds)]
    return {name: median(lap[name] for lap in laps[warm_up:]) for name in contenders}


def labbook(*args):
    """Call the command line in this process, and return what it printed."""
    from labbook.cli.main import main

    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main([str(arg) for arg in args])
        except SystemExit as ended:
            if ended.code:
                raise RuntimeError(stderr.getvalue()) from None
    return stdout.getvalue()


def process(*command, timeout=None, **variables):
    """Run a program to its end, and return what it printed."""
    environment = os.environ | NO_TELEMETRY | {k: str(v) for k, v in variables.items()}
    words = list(map(str, command))
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stdout


def skipping(backend, *kept):
    """The flags that leave out all of a backend's measures but those named."""
    from labbook import plugins

    return "--skip", ",".join(plugins.backend(backend).measures().keys() - set(kept))


def peer_python():
    return Path(os.environ["LABBOOK_PEER_PYTHON"])


def ours(function, *arguments, **variables):
    """A contender: a function of these modules that returns JSON, in a process of its own.

    Neither side then inherits the other's heap, threads or allocator settings.
    """
    return partial(_call, sys.executable, function, arguments, variables)


def theirs(function, *arguments, **variables):
    """The same in the peers' venv."""
    return partial(_call, peer_python(), function, arguments, variables)


def thread_counts():
    """What a peer may choose from: all cores, a half, and a quarter."""
    from labbook.execution.provenance import cores

    return sorted({max(1, cores() // share) for share in (1, 2, 4)}, reverse=True)


def on_threads(count):
    return {"OMP_NUM_THREADS": count, "MKL_NUM_THREADS": count}


def at_its_best(name, function, *arguments, batches=(), **variables):
    """A peer at the threads, and then the batch size, that were fastest in one trial each.

    The batch size is the function's last argument, and the first of `batches` is labbook's.
    Returns {name with these settings: contender}.
    """

    def contender(threads, batch):
        own = arguments if batch is None else (*arguments, batch)
        return theirs(function, *own, **variables, **on_threads(threads))

    @cache
    def trial(threads, batch):
        return contender(threads, batch)()

    batches = batches or [None]
    threads = min(thread_counts(), key=lambda each: trial(each, batches[0]))
    batch = min(batches, key=lambda each: trial(threads, each))
    settings = "1 thread" if threads == 1 else f"{threads} threads"
    if batch is not None:
        settings += f", batch {batch}"
    return {f"{name} at {settings}": contender(threads, batch)}


def _call(python, function, arguments, variables):
    name = function.__name__
    code = (
        f"import json; from {function.__module__} import {name}; "
        f"print('\\n', json.dumps({name}(*{arguments!r})))"
    )
    path = os.pathsep.join([str(ROOT), str(ROOT / "benchmarks" / "plugins")])
    return json.loads(process(python, "-c", code, PYTHONPATH=path, **variables).splitlines()[-1])
