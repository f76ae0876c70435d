"""A study at one scale in a lab book: the names of its sweeps, and the sweeps to train."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from labbook.errors import UsageError, unknown
from labbook.execution import plan
from labbook.execution.spec import Spec
from labbook.execution.stored import runs_of_sweep
from labbook.formats import join_words
from labbook.registry.database import Database
from labbook.studies.definition import SCALES, WORD, Study, read

_SWEEP_NAME = re.compile(rf"({WORD})/({'|'.join(SCALES)})(?:\+({WORD}))?/{WORD}")


@dataclass(frozen=True)
class StudyInstance:
    """Its sweeps are called NAME/SCALE/SWEEP, or NAME/SCALE+LABEL/SWEEP."""

    name: str
    scale: str
    label: str
    study: Study

    @property
    def prefix(self) -> str:
        prefix = f"{self.name}/{self.scale}"
        return f"{prefix}+{self.label}" if self.label else prefix

    def sweep(self, name: str) -> str:
        return f"{self.prefix}/{name}"

    @property
    def sweeps(self) -> list[str]:
        return [self.sweep(each.name) for each in self.study.sweep]


def instances_in(sweeps: Iterable[str], files: Mapping[str, Path]) -> list[StudyInstance]:
    """The instances that these sweeps belong to, in the order of `files` and then of size."""
    labels: dict[str, dict[str, set[str]]] = {}  # by study, then by scale
    for sweep in sweeps:
        if found := _SWEEP_NAME.fullmatch(sweep):
            name, scale, label = found.groups("")
            labels.setdefault(name, {}).setdefault(scale, set()).add(label)
    instances = []
    for name, path in files.items():
        if name not in labels:
            continue
        for scale, study in read(path).items():
            for label in sorted(labels[name].get(scale, ())):
                instances.append(StudyInstance(name, scale, label, study))
    return instances


def checked_specs(
    book: Database,
    instance: StudyInstance,
    data: Sequence[str],
    sharded: bool,
    say: Callable[[str], None],
) -> list[Spec]:
    """The study's sweeps on the data given, validated and ready for `run_sweeps` or `dry_run`."""
    study = instance.study
    chosen = chosen_data(study, data)
    sweeps = _specs(instance, chosen)
    if sharded and any(spec.best for spec in sweeps):
        raise UsageError("This study picks a best run, which one shard can't. Leave out --shard.")
    say(f"Scale {instance.scale}. {study.scale.differs}")
    if left_out := [name for name in study.data if name not in chosen]:
        say(f"Leaving out {join_words(left_out)}. To run it, add --data {left_out[0]}=DATA.")
    _check(book, instance, sweeps)
    if study.scale.needs:
        say(study.scale.needs)
    return sweeps


def chosen_data(study: Study, given: Sequence[str]) -> dict[str, str]:
    """What stands for each data set. Once one is given, the others are left out, not fetched."""
    if not given:
        return {name: study.scale.data or each.default for name, each in study.data.items()}
    chosen = {}
    for text in given:
        name, _, value = text.partition("=")
        if not (value and re.fullmatch(WORD, name)) or Path(text).exists():
            name, value = _meant(list(study.data), text), text
        if name not in study.data:
            raise unknown("data set in this study called", name, study.data)
        if name in chosen:
            raise UsageError(f"--data gives {name} twice. Run the other one with a --label.")
        chosen[name] = value
    return chosen


def _meant(names: list[str], text: str) -> str:
    """The only data set, or the one whose name is in the file's: the longest, as for cifar100."""

    def letters(words: str) -> str:
        return re.sub(r"[\W_]", "", words.lower())

    if not names:
        raise UsageError("This study declares no data set. Leave out --data.")
    alike = [name for name in names if len(names) == 1 or letters(name) in letters(Path(text).name)]
    if not alike:
        raise UsageError(
            f"This study uses {join_words(names, 8)}. Say which one {text} stands for, as in "
            f"--data {names[0]}={text}, and repeat --data for each that you want to run."
        )
    return max(alike, key=len)


def _specs(instance: StudyInstance, data: Mapping[str, str]) -> list[Spec]:
    """The sweeps whose data was chosen, as `labbook sweep` takes them."""
    made: list[Spec] = []
    for sweep in instance.study.sweep:
        if instance.study.data_of(sweep.name) not in (None, *data):
            continue
        grid = instance.study.scale.settings.get(sweep.backend, {}) | sweep.grid
        if sweep.data:
            grid["data"] = [data[sweep.data]]
        in_arms = {name for arm in sweep.arms for name in arm}
        changes = {
            "grid": {name: values for name, values in grid.items() if name not in in_arms},
            "name": instance.sweep(sweep.name),
            "parent": sweep.parent and instance.sweep(sweep.parent),
            "base": sweep.base and instance.sweep(sweep.base),
        }
        made.append(sweep.model_copy(update=changes))
    return made


def _check(book: Database, instance: StudyInstance, sweeps: list[Spec]) -> None:
    """Validate every run against its data, and refuse to mix data sets in one sweep."""
    try:
        planned = plan.match_sweeps(book, sweeps, None)
    except UsageError as error:
        raise UsageError(f"{error} {instance.study.scale.needs}".strip()) from None
    wanted = {
        spec.name: {run.data_fingerprint for run in found.runs}
        for spec, found in zip(sweeps, planned, strict=True)
        if "data" in spec.grid and not found.downloads
    }
    for name, fingerprints in wanted.items():
        others = [r for r in runs_of_sweep(book, name) if r.data_fingerprint not in fingerprints]
        if others:
            raise UsageError(
                f'This lab book has {instance.prefix} on other data, "{others[0].data_name}". '
                "Give that as --data to resume it, or keep the two apart with --label TEXT."
            )
