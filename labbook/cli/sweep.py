"""`labbook sweep BACKEND` and `labbook sweep FILE.toml`."""

from __future__ import annotations

import inspect
import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labbook import plugins
from labbook.cli import flags, options
from labbook.cli.main import as_command
from labbook.errors import UsageError, unknown

if TYPE_CHECKING:
    from labbook.execution.spec import Spec


def _count(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, metavar="N", help=text)


def execute(
    specs: list[Spec],
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show what is done and left. Train and download nothing."),
    ] = False,
    jobs: flags.Jobs = 1,
    device: flags.Device = "auto",
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Train only share I of N; `merge` joins them.")
    ] = None,
    executor: Annotated[str, typer.Option(metavar="local|slurm", help="Where to train.")] = "local",
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="Slurm partition.")] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="LIMIT", help="For a Slurm job: 90 (minutes), 2d or 1-12:00:00. Default: 4h."
        ),
    ] = None,
    gpus: Annotated[int | None, _count("GPUs for each Slurm job. Default: 0.", 0)] = None,
    cpus: Annotated[int | None, _count("Cores for each Slurm job. Default: 4.")] = None,
    concurrency: Annotated[int | None, _count("Slurm jobs at once. Default: 64.")] = None,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Any other sbatch option, such as mem=16G. Repeatable."
        ),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the Slurm jobs, and collect them.")] = True,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    from labbook.cli import sweep_output
    from labbook.cli.live import live_view
    from labbook.execution import sweep
    from labbook.execution.dispatch import make_executor
    from labbook.execution.implied_parents import with_implied_parents
    from labbook.registry.database import Database

    for_slurm = {
        "partition": partition,
        "minutes": _minutes(time) if time else None,
        "gpus": gpus,
        "cpus": cpus,
        "concurrency": concurrency,
        "sbatch": _pairs(sbatch, "--sbatch") if sbatch else None,
        "wait": None if wait else False,
    }
    given = {name: value for name, value in for_slurm.items() if value is not None}
    chosen = make_executor(executor, jobs, **given)
    book, share = Database.find(db), _shard(shard)
    specs = with_implied_parents(specs)
    if dry_run:
        plans = sweep.dry_run(book, specs, jobs=jobs, device=device, shard=share)
        sweep_output.print_plans(plans, as_json)
        return
    with live_view() as view:
        outcomes = sweep.run_sweeps(
            book, specs, executor=chosen, device=device, shard=share, listener=view
        )
    sweep_output.print_outcomes(outcomes, len(specs) > 1, as_json)
    if any(run.failed for outcome in outcomes for run in outcome.runs):
        raise typer.Exit(1)


def executes(command: Any) -> Any:
    """Give a command, in place of its **execution, the options of `execute`."""
    own = list(inspect.signature(command, eval_str=True).parameters.values())[:-1]
    namespace = globals() | {"Spec": Any}
    shared = list(inspect.signature(execute, eval_str=True, globals=namespace).parameters.values())
    command.__signature__ = inspect.Signature([*own, *shared[1:]])
    command.__annotations__ = {each.name: each.annotation for each in [*own, *shared[1:]]}
    return command


@executes
def from_flags(
    backend: str,
    given: dict[str, Any],
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The sweep's name. Default: from its flags.")
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="N", help="Repeat each run with seeds 0 to N-1.")
    ] = None,
    arm: Annotated[
        list[str] | None,
        typer.Option(metavar="'A=1 B=2'", help="Settings that go together. Repeat for each arm."),
    ] = None,
    draws: Annotated[
        int | None, _count("Draw so many values from each range, such as --lr log:1e-4:1e-2.")
    ] = None,
    draw_seed: Annotated[int, _count("Seed of the draws.", 0)] = 0,
    preset: flags.Preset = None,
    parent: flags.Parent = None,
    base: flags.Base = None,
    best: flags.Best = None,
    measures: flags.Measures = None,
    skip: flags.Skip = None,
    **execution: Any,
) -> None:
    """Trains what is missing of a sweep. Each setting takes a list (--wd 0,0.1), or with --draws
    a range (--lr log:1e-4:1e-2, --dropout uniform:0:0.3)."""
    from labbook.execution.spec import Spec, default_name, is_range

    lists = {field: ",".join(texts) for field, texts in given.items()}
    grid = {field: text if is_range(text) else options.names(text) for field, text in lists.items()}
    spec = Spec(
        backend=backend,
        name=_checked_name(name) if name is not None else default_name(backend, parent, grid),
        preset=preset,
        parent=parent,
        base=base,
        best=best,
        seeds=_seeds(seeds),
        draws=draws,
        draw_seed=draw_seed,
        grid=grid,
        arms=[_pairs(_words(each), "--arm") for each in arm or []],
        measures=options.names(measures),
        skip=options.names(skip),
    )
    execute([spec], **execution)


@executes
def from_file(file: Annotated[Path, typer.Argument(metavar="FILE.toml")], **execution: Any) -> None:
    """Train what is missing of the sweeps in a TOML file."""
    from labbook.execution.spec import read_specs
    from labbook.tracking.sweeping import with_files

    execute(with_files(read_specs(file), file.parent, execution["db"]), **execution)


def _checked_name(name: str) -> str:
    from labbook.execution.spec import NAME_RULE, is_name

    if not is_name(name):
        raise UsageError(f"--name: {NAME_RULE}.")
    return name


def _seeds(text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"0*[1-9][0-9]{0,99}", text):
        raise UsageError(f"--seeds takes a count, not {text}. To list seeds, use --seed 0,1,2.")
    return None if text is None else int(text)


def _words(text: str) -> list[str]:
    try:
        return [word.rstrip(",") for word in shlex.split(re.sub(r",(?=[\w-]+=)", " ", text))]
    except ValueError as error:
        raise UsageError(f"--arm {text}: {error}.") from None


def _pairs(items: list[str], option: str) -> dict[str, str]:
    if bad := [item for item in items if "=" not in item]:
        raise UsageError(f'{option} takes NAME=VALUE, not "{bad[0]}".')
    return {item.partition("=")[0].removeprefix("--"): item.partition("=")[2] for item in items}


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard can't be {text}. Count from 1: with two machines, 1/2 and 2/2.")
    return int(found[1]), int(found[2])


def _minutes(text: str) -> int:
    minutes = 0
    if short := re.fullmatch(r"(\d{1,6})([mhd]?)", text):
        minutes = int(short[1]) * {"": 1, "m": 1, "h": 60, "d": 1440}[short[2]]
    elif clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,4}):(\d\d):(\d\d)", text):
        days, hours, whole, seconds = (int(part or 0) for part in clock.groups())
        minutes = days * 1440 + hours * 60 + whole
        if seconds:
            minutes += 1
    if not minutes:
        raise UsageError(f"--time can't be {text}. Write 90 (minutes), 4h, 2d or [D-]HH:MM:SS.")
    return minutes


class Sweeps(flags.BackendGroup):
    action = from_flags
    takes_lists = True

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0].lower().endswith(".toml"):
            return "", as_command(from_file, "file"), args
        name = plugins.resolve(args[0])
        if name not in plugins.installed():
            error = unknown("backend", args[0], plugins.installed())
            raise UsageError(f"{error} To resume a sweep, repeat the command that started it.")
        for word, following in pairwise(args[1:]):
            if not (word.startswith("-") or following.startswith("-")):
                raise UsageError(
                    f'"{following}" belongs to no flag. Join values with commas and no spaces, '
                    f"as in {word.rstrip(',')},{following.lstrip(',')}."
                )
        _, command, rest = super().resolve_command(ctx, _with_switches_as_values([name, *args[1:]]))
        return args[0], command, rest


def _with_switches_as_values(args: list[str]) -> list[str]:
    """Here a switch takes a list (--flip true,false); `run`'s --flip and --no-flip work too."""
    from labbook.execution.settings import flag

    spellings: dict[str, str] = {}
    for name, field in flags.fields_of(plugins.backend(args[0])).items():
        if flags.takes_bool(field):
            on = flag(name)
            spellings |= {on: f"{on}=true", f"--no-{on[2:]}": f"{on}=false"}
    return [
        spellings.get(word, word) if following.startswith("-") else word
        for word, following in pairwise([*args, "-"])
    ]


app = typer.Typer(
    cls=Sweeps,
    no_args_is_help=True,
    subcommand_metavar="BACKEND|FILE.py:FUNCTION|FILE.toml [FLAGS]",
)


@app.callback()
def group() -> None:
    """Train what is missing of a sweep. `labbook sweep BACKEND --help` lists the flags."""
