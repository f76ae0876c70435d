"""`labbook stats`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from labbook.cli import options, output
from labbook.cli.grouping import Over, Per, Unit, column_option
from labbook.display import finding_tables
from labbook.errors import UsageError, unknown
from labbook.formats import Format, Table
from labbook.query.snapshot import Snapshot, collector_paused
from labbook.registry.database import Database
from labbook.stats.findings import Findings, for_each
from labbook.stats.population import Options
from labbook.stats.tests import TESTS, Layout, Test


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

Pool = Annotated[bool, typer.Option("--pool", help="Make one table of all sweeps and loose runs.")]
Full = Annotated[
    bool, typer.Option("--full", help="Also print tables in which nothing could be significant.")
]


def _comparison(test: Test) -> Callable[..., None]:
    def command(
        metric: Annotated[str, column_option("--metric", "The result, or several.", "RESULTS")],
        by: Annotated[str, column_option("--by", "The factor, or several: wd,vit.lr.")],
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
            chosen = Options(where, sweep, per, over, unit)
            from labbook.stats.comparisons import compare

            findings = for_each(
                metric, lambda each: compare(snapshot, test, each, by, chosen, pool)
            )
        _print(findings, Format.JSON if as_json else form, full)

    return command


def _correlation(test: Test) -> Callable[..., None]:
    def command(
        x: Annotated[str, column_option("--x", "A parameter, coordinate or result.", "COLUMN")],
        y: Annotated[str, column_option("--y", "A result, or several.", "RESULTS")],
        within: Annotated[
            str | None, column_option("--within", "Give one tau for each level of these factors.")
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
            chosen = Options(where, sweep, per, over, unit)
            from labbook.stats.correlation import correlate

            findings = for_each(
                y, lambda each: correlate(snapshot, test, x, each, within, chosen, pool)
            )
        _print(findings, Format.JSON if as_json else form, full)

    return command


for _test in TESTS.values():
    _command = _correlation(_test) if _test.layout == Layout.POINTS else _comparison(_test)
    app.command(_test.name, help=_test.help)(_command)


def _print(findings: Findings, form: Format, full: bool) -> None:
    closing = finding_tables.closing(findings)
    if form == Format.JSON:
        output.print_json(findings.records())
    elif form == Format.CSV:
        output.print_table(output.records_table(findings.flat_records()), form)
    else:
        tables = finding_tables.tables(findings, full)
        lines = [table.title for table in tables if not table.rows]
        endings = [Table([], [], notes=each) for each in (lines, closing) if each]
        output.print_tables([table for table in tables if table.rows] + endings, form)
    for line in closing if form in output.FOR_PROGRAMS else ():
        output.say(line)
