"""`import` of 100 TensorBoard runs with a million points, beside TensorBoard's own reader.

Both are timed as whole processes. TensorBoard only reads; labbook also writes the lab book.
"""

import random
import sys
from functools import partial
from pathlib import Path

from benchmarks.timing import LABBOOK, Measurement, in_turn, process, timed

RUNS, CURVES, STEPS = 100, 4, 2_500
READ = """
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
runs = EventMultiplexer(size_guidance={"scalars": 0}).AddRunsFromDirectory("events").Reload()
print(sum(len(runs.Scalars(run, tag)) for run, of in runs.Runs().items() for tag in of["scalars"]))
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak >> (20 if sys.platform == "darwin" else 10))
"""


def write_events():
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    draw = random.Random(0)
    for run in range(RUNS):
        folder = Path("events", f"lr{0.1 + run % 2}_seed{run // 2}")
        folder.mkdir(parents=True)
        with (folder / "events.out.tfevents.1700000000.host").open("wb") as file:
            writer = RecordWriter(file)
            for step in range(STEPS):
                for curve in range(CURVES):
                    event = Event(wall_time=1.7e9 + run * STEPS + step, step=step)
                    event.summary.value.add(tag=f"train/loss_{curve}", simple_value=draw.random())
                    writer.write(event.SerializeToString())


def fresh_import(*before):
    Path("imported.db").unlink(missing_ok=True)
    return process(*before, LABBOOK, "import", "events", "--db", "imported.db")


def tensorboard_reads():
    assert int(process(sys.executable, "-c", READ)) == RUNS * CURVES * STEPS


def rows():
    write_events()
    work = f"`import` of {RUNS} TensorBoard runs, {RUNS * CURVES * STEPS:,} points"
    ours, theirs = partial(timed, fresh_import), partial(timed, tensorboard_reads)
    yield Measurement.of(work, in_turn({"labbook": ours, "TensorBoard's reader": theirs}))
    peak = int(fresh_import(sys.executable, "-c", PEAK))
    yield Measurement(f"{work}: peak memory", None, remark=f"{peak} MB")
