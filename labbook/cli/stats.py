"""`labbook stats`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from labbook.cli import options, output, plot
from labbook.cli.grouping import Over, Per, Unit, column_option
from labbook.display import stats_screen
from labbook.errors import UsageError, unknown
from labbook.formats import Format
from labbook.query.snapshot import Snapshot, collector_paused
from labbook.registry.database import Database
from labbook.stats.findings import Findings, flattened
from labbook.stats.population import Options
from labbook.stats.tests import MANN_WHITNEY, TESTS, Layout, Test

if TYPE_CHECKING:
    from labbook.plotting.drawing import Look

WIDTH = 100
"""Text wraps here in a pipe too, and in a wider terminal."""


class Tests(TyperGroup):
    """Lists the tests to a user who names another, or none."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if (
            args
            and args[0] not in [*self.commands, *ctx.help_option_names]
            and not ctx.resilient_parsing
        ):
            if args[0].startswith("-"):
                raise UsageError(f"Name a test after `stats`: {', '.join(self.commands)}.")
            raise unknown("test", args[0], self.commands)
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=Tests,
    help="Test for effects and correlations. Runs that share a parent count as one sample of it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Pool = Annotated[bool, typer.Option("--pool", help="Test all runs together, not sweep by sweep.")]
Full = Annotated[
    bool, typer.Option("--full", help="Print every column, and the tables that can't be tested.")
]
Margin = Annotated[
    float | None,
    typer.Option(metavar="SIZE", help="Also test whether the effect is smaller than this."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the effects: a .png, .svg or .pdf file.")
]


def _comparison(test: Test) -> Callable[..., None]:
    def command(
        metric: Annotated[str, column_option("--metric", "The result, or several.", "RESULTS")],
        by: Annotated[str, column_option("--by", "The setting to compare, or several: wd,lr.")],
        margin: Margin = None,
        out: Out = None,
        title: plot.Title = None,
        x_label: plot.XLabel = None,
        y_label: plot.YLabel = None,
        size: plot.Size = None,
        per: Per = None,
        over: Over = None,
        where: output.Where = None,
        sweep: output.Sweep = None,
        unit: Unit = None,
        pool: Pool = False,
        full: Full = False,
        form: output.Format = output.TABLE,
        as_json: options.Json = False,
        db: options.Db = None,
    ) -> None:
        if out is None and (title, x_label, y_label or None, size) != (None, None, None, None):
            raise UsageError("--title, --x-label, --y-label and --size need a figure: add --out.")
        book = Database.find(db)
        with collector_paused():
            snapshot = Snapshot(book)
            from labbook.stats.comparisons import compare
            from labbook.stats.families import for_each

            chosen = Options(where, sweep, per, over, unit)
            findings = for_each(
                metric, lambda each: compare(snapshot, test, each, by, chosen, pool), margin
            )
            _print(findings, Format.JSON if as_json else form, full)
        if out is not None:
            from labbook.plotting.drawing import Look
            from labbook.plotting.request import figure_command

            look = Look(title, x_label, y_label, size=plot.inches(size))
            words = ["stats", test.name, "--metric", metric, "--by", by, "--out", out.name]
            line = figure_command(book, [*words, "--pool"] if pool else words, chosen, look)
            _draw(findings, out, look, line)

    drawn = ["out", "title", "x_label", "y_label", "size"]
    if test.layout == Layout.MODEL:
        return command
    if test.layout == Layout.ALL_LEVELS:
        return output.without_options(command, ["margin", *drawn])
    return output.without_options(command, drawn)


def _correlation(test: Test) -> Callable[..., None]:
    def command(
        x: Annotated[str, column_option("--x", "A setting, coordinate or result.", "COLUMN")],
        y: Annotated[str, column_option("--y", "A result, or several.", "RESULTS")],
        within: Annotated[
            str | None, column_option("--within", "Give one tau for each value of these settings.")
        ] = None,
        per: Per = None,
        over: Over = None,
        where: output.Where = None,
        sweep: output.Sweep = None,
        unit: Unit = None,
        pool: Pool = False,
        full: Full = False,
        form: output.Format = output.TABLE,
        as_json: options.Json = False,
        db: options.Db = None,
    ) -> None:
        with collector_paused():
            snapshot = Snapshot(Database.find(db))
            from labbook.stats.correlation import correlate
            from labbook.stats.families import for_each

            chosen = Options(where, sweep, per, over, unit)
            findings = for_each(
                y, lambda each: correlate(snapshot, test, x, each, within, chosen, pool)
            )
            _print(findings, Format.JSON if as_json else form, full)

    return command


for _test in TESTS.values():
    _command = _correlation(_test) if _test.layout == Layout.POINTS else _comparison(_test)
    app.command(_test.name, help=_test.help)(_command)


@app.command()
def power(
    metric: Annotated[str, column_option("--metric", "The result.", "RESULT")],
    by: Annotated[str, column_option("--by", "The setting to compare.", "COLUMN")],
    difference: Annotated[
        float, typer.Option(metavar="SIZE", help="The smallest effect worth finding.")
    ],
    wanted: Annotated[
        float, typer.Option("--power", metavar="CHANCE", help="The chance of finding it.")
    ] = 0.8,
    test: Annotated[
        str, typer.Option(metavar="NAME", help="mannwhitney or wilcoxon.")
    ] = MANN_WHITNEY.name,
    per: Per = None,
    over: Over = None,
    where: output.Where = None,
    sweep: output.Sweep = None,
    unit: Unit = None,
    pool: Pool = False,
    form: output.Format = output.TABLE,
    as_json: options.Json = False,
    db: options.Db = None,
) -> None:
    """Say how many seeds it takes to find a difference, from the runs so far."""
    form = Format.JSON if as_json else form
    with collector_paused():
        snapshot = Snapshot(Database.find(db))
        from labbook.stats.power import plan

        chosen = Options(where, sweep, per, over, unit)
        plans, notes = plan(snapshot, test, metric, by, difference, wanted, chosen, pool)
    if form in output.FOR_PROGRAMS:
        _print_records([asdict(each) for each in plans], form)
    elif plans:
        output.print_tables(stats_screen.plan_tables(plans, wanted), form, WIDTH)
    for note in notes:
        output.say(note)


def _print(findings: Findings, form: Format, full: bool) -> None:
    if form not in output.FOR_PROGRAMS:
        brief = form == Format.TABLE and not full
        output.print_tables(stats_screen.tables(findings, full, brief), form, WIDTH)
        return
    _print_records(findings.records(), form)
    for line in stats_screen.closing(findings):
        output.say(line)


def _print_records(records: list[dict[str, Any]], form: Format) -> None:
    if form == Format.JSON:
        output.print_json(records)
    else:
        output.print_table(output.records_table(flattened(records)), form)


def _draw(findings: Findings, out: Path, look: "Look", command: str) -> None:
    from labbook.exchange.writing import write_file
    from labbook.plotting import files
    from labbook.plotting.effects import effects_figure

    form = files.form_of(out)
    write_file(out, files.encode(effects_figure(findings, look, command), form))
    output.say(f"Wrote {out}.")
