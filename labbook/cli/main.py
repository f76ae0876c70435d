"""The `labbook` command. It imports a subcommand's module only when that one is called."""

import io
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from labbook import plugins
from labbook.errors import LabbookError, UsageError, explain, is_out_of_memory, unknown

COMMANDS = {
    "run": ("run:app", "Train one run, or resume it."),
    "sweep": ("sweep:app", "Train what is missing of a grid, arms or random draws."),
    "study": ("study:study", "Run one of the papers' experiments, or your own."),
    "eval": ("eval:evaluate", "Compute missing measures from checkpoints."),
    "ls": ("ls:ls", "List runs."),
    "show": ("show:show", "Show one run in full."),
    "diff": ("diff:diff", "Show how two runs differ."),
    "watch": ("watch:watch", "Show running runs live."),
    "stop": ("stop:stop", "Stop one run, and let its sweep go on."),
    "note": ("labels:note", "Write a note on a run or a sweep."),
    "tag": ("labels:tag", "Tag runs, or take tags off."),
    "rename": ("labels:rename", "Name a run, or rename a sweep."),
    "sql": ("sql:sql", "Run a read-only SQL query."),
    "stats": ("stats:app", "Test for effects and correlations."),
    "table": ("table:table", "Tabulate means or medians, with intervals."),
    "plot": ("plot:plot", "Draw results, curves or a backend's pictures."),
    "report": ("report:report", "Write a self-contained report."),
    "import": ("importing:import_", "Bring in runs from a table, or a tracker's folder."),
    "export": ("export:export", "Write results to a file, or a model to a folder."),
    "merge": ("merge:merge", "Bring another lab book into this one."),
    "rm": ("remove:rm", "Remove runs or sweeps."),
    "gc": ("remove:gc", "Delete the checkpoints that `rm` has released."),
    "backends": ("backends:backends", "List the installed backends."),
}


def as_command(target: Any, name: str) -> Any:
    """A Typer app, or one function, as a command with plain help: users' text is no markup."""
    holder = typer.Typer(rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name)
    else:
        holder.command(name)(target)
    return typer.main.get_group(holder).commands[name]


class Commands(TyperGroup):
    """Lists the commands from a table, and loads the one that is called."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*COMMANDS, *plugins.installed(plugins.COMMANDS)]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS:
            return TyperCommand(cmd_name, help=COMMANDS[cmd_name][1])
        try:
            return self._load(ctx, cmd_name)
        except LabbookError:
            return TyperCommand(cmd_name, help="(This plugin can't be loaded.)")

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return args[0], self._load(ctx, args[0]), args[1:]

    def _load(self, ctx: Any, name: str) -> Any:
        if name in COMMANDS:
            return as_command(resolve_name(f"labbook.cli.{COMMANDS[name][0]}"), name)
        if point := plugins.installed(plugins.COMMANDS).get(name):
            return as_command(plugins.load(point), name)
        if name == "resume":
            raise UsageError("To resume a run or a sweep, repeat the command that started it.")
        raise unknown("command", name, self.list_commands(ctx))


app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"labbook {version('labbook')}")
        raise typer.Exit


@app.callback()
def labbook(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A lab book for studying how training shapes a model's interpretability."""


def main(args: list[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    if args and args[0].partition("=")[0] == "--db":  # people put it before the command, too
        length = 1 if "=" in args[0] else 2
        args = args[length:] + args[:length]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console that lacks τ must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(args, prog_name="labbook")
        finally:
            _flush()
    except LabbookError as error:
        _fail(str(error), error.exit_code)
    except UnicodeEncodeError as error:
        _fail(f"{error.object[:80]!a} can't be written as {error.encoding}. Use another name.", 2)
    except (MemoryError, RuntimeError, OSError) as error:
        if is_out_of_memory(error):
            _fail("Memory ran out. Free some, or ask for less at a time.")
        if isinstance(error, OSError):
            _fail(explain(error))
        raise


def _flush() -> None:
    """Write out what was printed. Left to Python's exit, a failure would get no message."""
    try:
        sys.stdout.flush()
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # drops what is buffered
        if not isinstance(error, BrokenPipeError):  # `labbook ls | head` is no fault
            raise LabbookError(f"Can't write {explain(error, 'the output')}") from None


def _fail(message: str, code: int = 1) -> NoReturn:
    from labbook.formats import escape_terminal

    print("Error:", "\n".join(map(escape_terminal, message.split("\n"))), file=sys.stderr)
    sys.exit(code)
