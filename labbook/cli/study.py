"""`labbook study`."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labbook.cli import output
from labbook.cli.sweep import execute, executes
from labbook.errors import UsageError, unknown
from labbook.formats import Table, escape_terminal, join_words

if TYPE_CHECKING:
    from labbook.studies.instance import StudyInstance


@executes
def study(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME|FILE.toml]", help="Without it, list the studies.")
    ] = None,
    scale: Annotated[
        str | None,
        typer.Option(
            metavar="toy|small|paper",
            help="toy takes seconds, small hours on two cores; paper is the paper's design.",
        ),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SET=]DATA",
            help="A name or path to stand for the study's data. Of several sets, only those "
            "given are run: --data mnist=PATH --data fashion-mnist=PATH.",
        ),
    ] = None,
    label: Annotated[
        str, typer.Option(metavar="TEXT", help="Keeps a second go apart, as on other data.")
    ] = "",
    copy: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Write the study here, to make your own of it."),
    ] = None,
    **execution: Any,
) -> None:
    """Train what is missing of a study: sweeps that feed each other, with claims, tables and
    figures for `labbook report`."""
    from labbook.studies import definition, instance

    if name is None:
        if scale or data or label or copy:
            raise UsageError("Name a study first. `labbook study` lists them.")
        output.print_table(_listing(), as_json=execution["as_json"])
        return
    path = definition.find(name)
    scales = definition.read(path)
    if copy is not None:
        _copy(path, copy)
        return
    if scale is None:
        raise UsageError(f"Say at what size: --scale {' or '.join(reversed(scales))}.")
    if scale not in scales:
        raise unknown("scale", scale, scales)
    if label and not re.fullmatch(definition.WORD, label):
        raise UsageError('--label takes up to 50 letters, digits, "-" or "_".')
    _train(instance.StudyInstance(path.stem, scale, label, scales[scale]), data or [], execution)
    if not execution["dry_run"]:
        flags = ["--study", name] * (name not in definition.built_in())
        flags += ["--db", str(execution["db"])] * bool(execution["db"])
        output.say(f"For the claims and figures: {shlex.join(['labbook', 'report', *flags])}")


def _train(trial: StudyInstance, data: list[str], execution: dict[str, Any]) -> None:
    from labbook.registry.database import Database
    from labbook.studies import instance

    chosen = instance.chosen_data(trial.study, data)
    specs = instance.specs(trial, chosen)
    if execution["shard"] and any(spec.best for spec in specs):
        raise UsageError("This study picks a best run, which one shard can't. Leave out --shard.")
    output.say(f"Scale {trial.scale}. {trial.study.scale.differs}")
    if left_out := [each for each in trial.study.data if each not in chosen]:
        output.say(f"Leaving out {join_words(left_out)}. To run it, add --data {left_out[0]}=DATA.")
    instance.check(Database.find(execution["db"]), trial, specs)
    if trial.study.scale.needs:
        output.say(trial.study.scale.needs)
    execute(specs, **execution)


def _listing() -> Table:
    from labbook.studies import definition

    rows = []
    for name, path in definition.built_in().items():
        each = definition.read(path)["paper"]
        rows.append([name, ", ".join(one.default for one in each.data.values()), each.title])
    notes = ["Try one with --scale toy, or make your own of it with --copy FILE.toml."]
    return Table(["study", "data", "subject"], rows, notes=notes)


def _copy(path: Path, target: Path) -> None:
    from labbook.exchange.writing import write_file
    from labbook.studies import definition

    if target.suffix.lower() != ".toml" or target.exists():
        raise UsageError(f"--copy needs a new file whose name ends in .toml, not {target}.")
    write_file(definition.find(str(target)), path.read_bytes())
    print(escape_terminal(f"Wrote {target}. Edit it, then give it to `labbook study`."))
