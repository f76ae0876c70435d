"""Subcommands named after backends, whose flags come from the backends' fields."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from itertools import pairwise
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand, TyperGroup

from labbook import plugins
from labbook.cli import completion
from labbook.cli.main import as_command
from labbook.errors import LabbookError, UsageError, close_names

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from labbook.backend import Backend

PREFIX = "setting_"

Preset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Start from named settings, such as paper. Flags win."),
]
Parent = Annotated[
    str | None,
    typer.Option(
        metavar="RUN",
        help="The run to train on; for `sweep`, also a sweep. Default: the newest usable run.",
        autocompletion=completion.runs_and_sweeps,
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="RUN",
        help="Start from this run's settings, or with --best from a sweep's best run.",
        autocompletion=completion.runs_and_sweeps,
    ),
]
Best = Annotated[
    str | None,
    typer.Option(metavar="RESULT", help="Pick by this result's highest value, or by min:RESULT."),
]
Measures = Annotated[
    str | None, typer.Option(metavar="A,B", help="Measures to compute besides the default ones.")
]
Skip = Annotated[
    str | None, typer.Option(metavar="A,B", help="Measures to leave for a later `labbook eval`.")
]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N; for --jobs, a list.")
]
Jobs = Annotated[
    int, typer.Option(min=1, max=256, metavar="N", help="Processes that share the cores and GPUs.")
]


class BackendGroup(TyperGroup):
    """A group with one command per installed backend, built when it is called."""

    action: ClassVar[Callable[..., None]]
    """Takes the backend's name and the settings given, then its own options."""
    takes_lists: ClassVar[bool] = False

    def list_commands(self, ctx: Any) -> list[str]:
        return list(plugins.installed())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return TyperCommand(cmd_name, help=describe(cmd_name))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = plugins.resolve(args[0])
        function = _with_flags(type(self).action, name, self.takes_lists)
        command = as_command(function, name)
        _check_flags(command, args[1:])
        return args[0], command, args[1:]


def _check_flags(command: Any, args: list[str]) -> None:
    """Click would answer --weight-decay with what is spelt alike, not with --wd."""
    known = {"--help"}
    takes_value = set()
    for option in command.params:
        known.update(option.opts, option.secondary_opts)
        if not option.is_flag:
            takes_value.update(option.opts)
    for before, word in pairwise(["", *args]):
        flag = word.partition("=")[0]
        if flag.startswith("--") and flag not in known and before not in takes_value:
            if close := close_names(flag, known):
                raise UsageError(f"No such option: {flag}. Did you mean {' or '.join(close)}?")
            return


def describe(name: str) -> str:
    """A backend's one-line summary, or what is wrong with it."""
    try:
        return (inspect.getdoc(plugins.backend(name)) or "").partition("\n")[0]
    except LabbookError as error:
        return str(error)


def _with_flags(action: Callable[..., None], name: str, takes_lists: bool) -> Callable[..., None]:
    backend = plugins.backend(name)
    own = list(inspect.signature(action, eval_str=True).parameters.values())[2:]
    offered = {"parent": backend.parent_backend, "preset": backend.presets}
    own = [each for each in own if offered.get(each.name, True)]
    if taken := backend.model_fields.keys() & {"help", "json", *(each.name for each in own)}:
        field = min(taken)
        raise LabbookError(
            f'The {name} backend must rename its field or argument "{field}": labbook uses it for '
            f'a flag of its own. Call it "my_{field}", say, and give that as the flag.'
        )

    fields = fields_of(backend)

    def command(**options: Any) -> None:
        from labbook.registry.database import Database
        from labbook.tracking.namesakes import name_in

        given = {field: options.pop(PREFIX + field) for field in fields}
        given = {field: text for field, text in given.items() if text is not None}
        action(name_in(Database.find(options.get("db")), name), given, **options)

    flags = [_flag(field, info, takes_lists) for field, info in fields.items()]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in [*flags, *own]]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = _help(backend, action)
    return command


def fields_of(backend: type[Backend]) -> dict[str, FieldInfo]:
    """A backend's own fields, and those that it takes for a new parent."""
    fields = dict(backend.model_fields)
    if backend.parent_flags is not None:
        parent, names = backend.parent_flags
        with suppress(LabbookError):  # a broken plugin harms only itself
            for name in names:
                if name not in fields:
                    fields[name] = info = copy(plugins.backend(parent).model_fields[name])
                    own = info.description or ""
                    info.description = f"For a new {parent} run as the parent. {own}"
                    info.default = None
    return fields


def takes_bool(field: FieldInfo) -> bool:
    """Whether a field is true or false, and so a switch: --flip and --no-flip."""
    from labbook.execution.settings import alternatives

    return [each for each in alternatives(field.annotation) if each is not NoneType] == [bool]


def _flag(name: str, field: FieldInfo, takes_lists: bool) -> inspect.Parameter:
    """A flag whose default is None, so that presets and --from can tell what was given."""
    from labbook.execution.settings import alternatives, flag

    allowed = [each for each in alternatives(field.annotation) if each is not NoneType]
    is_switch = takes_bool(field) and not takes_lists
    choices = [str(each) for each in allowed if isinstance(each, str | int)]
    kinds = {int: "INT", float: "FLOAT", bool: "true|false"}
    words = [str(each) if str(each) in choices else kinds.get(each, "TEXT") for each in allowed]
    shown = not field.is_required() and field.default is not None
    option = typer.Option(
        f"{flag(name)}/--no-{flag(name)[2:]}" if is_switch else flag(name),
        metavar=None if is_switch else "|".join(words),
        help=" ".join((field.description or "").split())
        + (f"  [default: {field.get_default(call_default_factory=True)}]" if shown else ""),
        show_default=False,
        autocompletion=(lambda: choices) if choices else None,
    )
    kind: Any = list[str] if takes_lists else str
    if is_switch:
        kind = bool
    return inspect.Parameter(
        PREFIX + name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _help(backend: type[Backend], action: Callable[..., None]) -> str:
    paragraphs = [inspect.getdoc(backend), inspect.getdoc(action)]
    if backend.presets:
        paragraphs.append(f"Presets: {', '.join(backend.presets)}.")
    if measures := backend.measures():
        names = [name if measures[name].default else f"{name} (on request)" for name in measures]
        paragraphs.append(f"Measures: {', '.join(names)}.")
    return "\n\n".join(each for each in paragraphs if each is not None)
