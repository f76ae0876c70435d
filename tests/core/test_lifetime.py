"""Recording a run with no backend, and running sweeps with no command line."""

import time
from contextlib import suppress

import pytest

from labbook.errors import Diverged, IsASweep, RunBusy, RunRemoved
from labbook.execution.evaluate import MeasureStatus, evaluate
from labbook.execution.lifetime import RunLifetime
from labbook.execution.spec import Spec
from labbook.execution.sweep import dry_run, run_one, run_sweeps
from labbook.registry import recording
from labbook.registry.records import RunRecord, new_id


@pytest.fixture
def record(book):
    run = RunRecord(new_id(), "script", 1, "x", None, "queued", None, None, False, time.time())
    with book.write() as db:
        recording.add_runs(db, [run])
    return run


def test_a_run_needs_no_backend(cli, book, record, runs, until):
    with RunLifetime(book, record) as recorder:
        recorder.add_point("loss", 0, 2.5)
        recorder.add_result("accuracy", 0.75)
        recorder.add_facts({"precision": "bf16"})
        until(lambda: runs("running"))
    shown = cli("show", record.id, "--json").json
    assert (shown["status"], shown["progress"]) == ("done", 1)
    assert (shown["curves"], shown["notes"]) == ({"loss": [[0, 2.5]]}, {"precision": "bf16"})
    assert shown["results"] == [{"name": "accuracy", "value": 0.75, "at": {}}]
    assert shown["cost"]["wall_seconds"] > 0 and "python" in shown["provenance"]["packages"]


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (ValueError("no"), "failed"),
        (Diverged("no"), "diverged"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_an_exception_sets_the_status_and_goes_on(cli, book, record, fault, status):
    with pytest.raises(type(fault)), RunLifetime(book, record) as recorder:
        recorder.add_point("loss", 0, 2.5)
        raise fault
    shown = cli("show", record.id, "--json").json
    assert (shown["status"], shown["curves"]) == (status, {"loss": [[0, 2.5]]})
    assert (shown["error"] is None) == (status == "interrupted")
    assert not book.files.is_held(record.id)


def test_start_holds_the_run_until_the_first_finish(book, record, runs):
    lifetime = RunLifetime(book, record)
    lifetime.start()
    with pytest.raises(RunBusy):
        RunLifetime(book, record).start()
    lifetime.finish()
    (finished,) = runs("done")
    lifetime.finish(ValueError("too late"))
    assert runs() == [finished]
    with suppress(ValueError), RunLifetime(book, record):
        raise ValueError("a finished run stays finished")
    assert runs("done")[0].finished == finished.finished


def test_a_removed_run_is_not_started(cli, book, record):
    cli("rm", record.id, "--yes")
    with pytest.raises(RunRemoved):
        RunLifetime(book, record).start()
    assert not book.files.is_held(record.id)


def test_sweeps_return_outcomes_and_print_no_results(book, capsys):
    spec = Spec(backend="walk", name="walks", grid={"fault": ["none", "exit"]}, skip=["spread"])
    (plan,) = dry_run(book, [spec])
    assert (len(plan.records), plan.stored_ids, book.exists()) == (2, set(), False)
    (first,) = run_sweeps(book, [spec])
    assert [(run.ended_as, run.failed) for run in first.runs] == [("done", False), ("failed", True)]
    assert "SystemExit" in first.runs[1].error
    (second,) = run_sweeps(book, [spec])
    assert [run.ended_as for run in second.runs] == [None, "failed"]
    (added,) = evaluate(book, ["walks"], measures=["spread"])
    assert (added.id, added.outcome) == (first.records[0].id, MeasureStatus.ADDED)
    assert capsys.readouterr().out == ""


def test_one_run_cannot_have_many_parents(book):
    run_sweeps(book, [Spec(backend="walk", name="walks", seeds=2)])
    with pytest.raises(IsASweep):
        run_one(book, Spec(backend="leaf", parent="walks"))
