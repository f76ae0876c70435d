"""Rewrites commands.md, below its marker, from the commands' own help: `make docs`.

It reads each parameter's attributes and never the printed help, whose layout changes with typer.
"""

import inspect
import re
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import typer

from labbook import plugins
from labbook.cli.flags import PREFIX
from labbook.cli.main import COMMANDS, app

PAGE = Path(__file__).with_name("commands.md")
MARKER = (
    "<!-- `make docs` writes the rest of this page. To change it, edit the help in the code. -->"
)


class Flag(NamedTuple):
    name: str
    usage: str
    help: str


class Command(NamedTuple):
    name: str
    usage: str
    help: str
    flags: list[Flag]


def page() -> str:
    """The page as it should be."""
    commands = all_commands()
    uses = Counter(flag for command in commands for flag in command.flags)
    shared = {}  # described once, in a section of their own
    for flag, count in uses.most_common():
        if count > 1:
            shared.setdefault(flag.name, flag)  # a name in the list must mean one thing
    parts = [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    for command in commands:
        parts += command_section(command, set(shared.values()))
    parts += ["## Shared flags", flag_table(shared[name] for name in sorted(shared))]
    for name in own_plugins(plugins.installed()):
        parts += backend_section(name)
    return "\n\n".join(parts) + "\n"


def own_plugins(points: Any) -> list[str]:
    """The page must not depend on what else is installed."""
    packages = {name: point.dist and point.dist.name for name, point in points.items()}
    return sorted(name for name, package in packages.items() if package == "labbook")


def load(*words: str) -> Any:
    command = typer.main.get_command(app)
    for word in words:
        command = command.resolve_command(None, [word])[1]
    return command


def all_commands() -> list[Command]:
    found = []
    for name in [*COMMANDS, *own_plugins(plugins.installed(plugins.COMMANDS))]:
        command = load(name)
        if name in ("run", "sweep"):
            # The sae backend has both a parent and presets, so its commands have every flag.
            flags = flags_of(load(name, "sae").params, settings=False)
            found.append(Command(name, command.subcommand_metavar, command.help, flags))
        elif hasattr(command, "commands"):
            for inner in sorted(command.commands):
                found.append(described(f"{name} {inner}", command.commands[inner]))
        else:
            found.append(described(name, command))
    return found


def described(name: str, command: Any) -> Command:
    arguments = []
    for each in command.params:
        if each.param_type_name == "argument":
            arguments.append(each.metavar or each.name.upper())
        elif each.required:
            arguments.append(usage_of(each))
    flags = flags_of(command.params, settings=False)
    return Command(name, " ".join(arguments), command.help, flags)


def flags_of(parameters: Iterable[Any], settings: bool) -> list[Flag]:
    """Either a backend's settings, or all the other flags."""
    found = []
    for each in parameters:
        if each.param_type_name == "option" and each.name.startswith(PREFIX) == settings:
            found.append(Flag(each.opts[0], usage_of(each), help_of(each)))
    return found


def usage_of(option: Any) -> str:
    names = ", ".join([*option.opts, *option.secondary_opts])
    if option.is_flag:
        return names
    if isinstance(option.default, StrEnum):
        return f"{names} {'|'.join(type(option.default))}"
    return f"{names} {option.metavar or 'N'}"


def help_of(option: Any) -> str:
    words = re.sub(r"\s*\[default: (.*)\]$", r" Default: \1.", option.help or "")
    if option.is_flag or option.required or option.default in (None, "") or "Default:" in words:
        return words
    return f"{words} Default: {option.default}."


def command_section(command: Command, shared: set[Flag]) -> list[str]:
    parts = [f"## `labbook {command.name}`"]
    if command.usage:
        parts.append(f"`labbook {command.name} {command.usage}`")
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        if paragraph.startswith("\b"):  # lines that the help prints as they are
            parts.append(f"```text{paragraph[1:]}\n```")
        else:
            parts.append(one_line(paragraph))
    if own := [flag for flag in command.flags if flag not in shared]:
        parts.append(flag_table(own))
    if names := [f"`{flag.name}`" for flag in command.flags if flag in shared]:
        parts.append(f"[Shared flags](#shared-flags): {', '.join(names)}.")
    return parts


def backend_section(name: str) -> list[str]:
    backend = plugins.backend(name)
    about = f"{one_line(backend.__doc__)} [More about it]({name}.md)."
    if backend.presets:
        about += f" Presets: {', '.join(backend.presets)}."
    settings = flags_of(load("run", name).params, settings=True)
    parts = [f"## The `{name}` backend", about, flag_table(settings)]
    rows = []
    for measure, kind in backend.measures().items():
        when = "" if kind.default else " Only on request."
        rows.append((measure, f"{getattr(backend, measure).__doc__}{when}"))
    parts.append(table("Measure", rows))
    if figures := backend.figures():
        parts.append(table("Figure", [(each, getattr(backend, each).__doc__) for each in figures]))
    return parts


def flag_table(flags: Iterable[Flag]) -> str:
    return table("Flag", [(flag.usage, flag.help) for flag in flags])


def table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| {heading} | Meaning |", "|---|---|"]
    for name, meaning in rows:
        cells = [cell.replace("|", "\\|") for cell in (f"`{name}`", one_line(meaning))]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
