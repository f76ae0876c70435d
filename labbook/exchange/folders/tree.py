"""Walks a folder, and decides which logs are which run's and which settings go with them."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from labbook.errors import LabbookError, UsageError
from labbook.exchange.draft import Draft
from labbook.exchange.folders import (
    joining,
    mlflow,
    path_settings,
    settings_files,
    tensorboard,
    text_logs,
    wandb,
)
from labbook.exchange.folders.joining import Found, Kind
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.registry.records import canonical

_NO_RUNS = {"node_modules", "site-packages", "__pycache__", "mlartifacts", "labbook.db.files"}


def read_tree(root: Path, mark: str | None, encoding: str, notes: list[str]) -> list[Draft]:
    """The runs in and below a folder, oldest first. Nothing in it is changed."""
    tree = _Tree(root.resolve(), mark, encoding, notes)
    drafts = tree.read()
    if not drafts:
        raise UsageError(
            f"There are no runs in {root}. labbook looks for wandb and MLflow runs, TensorBoard "
            "event files, and CSV or JSON logs with a step or epoch. To import a table of results, "
            "name the file. " + " ".join(notes[:3])
        )
    return sorted(drafts, key=lambda draft: draft.started or 0)


@contextmanager
def _written_by(tool: str, folder: Path) -> Iterator[None]:
    """A tool's reader relies on the shape of that tool's JSON."""
    try:
        yield
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise LabbookError(
            f"The files in {folder} are not as {tool} writes them ({error}). "
            "Move that folder away to import the rest."
        ) from None


class _Tree:
    def __init__(self, root: Path, mark: str | None, encoding: str, notes: list[str]) -> None:
        self.root = root
        self.mark = mark
        self.encoding = encoding
        self.notes = notes
        self.found: list[Found] = []
        self.events: dict[Path, list[Draft]] = defaultdict(list)
        self.files: dict[Path, list[str]] = {}
        self.jobs: set[Path] = set()
        """Folders that are one job's, whatever lies below: Hydra's and the Trainer's."""
        self.hosts: set[str] = set()
        self.ranks: list[str] = []
        """What processes other than rank 0 wrote."""
        self.shared: dict[Path, dict[str, Any]] = {}
        """The settings in folders above several runs. Empty where they are left out."""

    def read(self) -> list[Draft]:
        if self.root.is_file():
            self._read_file(self.root)
            self.root = self.root.parent
        else:
            for folder, below, files in self._walk():
                self._visit(folder, below, files)
        for folder, parts in self.events.items():
            self._add(Kind.TENSORBOARD, folder, tensorboard.join(parts))
        self.found = joining.with_resumed_joined(self.found, self.notes)
        # A results file above other runs sums them up.
        above = {each for found in self.found for each in found.folder.parents}
        runs = []
        for home, members in self._by_home().items():
            runs += self._runs_of(home, members)
        runs = [run for run in runs if run.kind != Kind.SUMMARY or run.folder not in above]
        runs = joining.without_doubles(runs, self.notes)
        runs = joining.without_copies(runs, self.root, self.notes)
        self._name([run for run in runs if run.kind > Kind.MLFLOW])
        self._note_decisions()
        return [run.draft for run in runs]

    def _note_decisions(self) -> None:
        if self.ranks:
            self.notes.append(
                f"Kept only rank 0 of distributed trainings, and left out "
                f"{join_words(self.ranks, 3)}. If the rank is a setting, write it as rank=1."
            )
        if used := [str(folder) for folder, found in self.shared.items() if found]:
            self.notes.append(
                f"The settings in {join_words(used, 3)} lie above several logs. Each log became a "
                "run with those settings. If they are one sample, name its settings with --unit."
            )
        if unused := [str(folder) for folder, found in self.shared.items() if not found]:
            self.notes.append(
                f"Left out the settings in {join_words(unused, 3)}, which may be only a project's "
                "defaults. If they hold for a run, copy them into a folder with its log alone."
            )

    def _walk(self) -> Iterator[tuple[Path, list[str], list[str]]]:
        def fail(error: OSError) -> None:
            raise error

        seen = set()
        for top, below, files in os.walk(self.root, onerror=fail, followlinks=True):
            folder, real = Path(top), Path(top).resolve()
            # A link such as latest-run leads to what the walk meets anyway.
            is_detour = real != folder and real.is_relative_to(self.root)
            if real in seen or is_detour or real in self.root.parents or "pyvenv.cfg" in files:
                below.clear()
                continue
            seen.add(real)
            if ".hydra" in below:
                self.jobs.add(folder)
            below[:] = sorted(name for name in below if name[0] != "." and name not in _NO_RUNS)
            files = sorted(name for name in files if name[0] != ".")
            for entries in (below, files):
                others = path_settings.other_ranks(entries)
                self.ranks += [str((folder / name).relative_to(self.root)) for name in others]
                entries[:] = [name for name in entries if name not in others]
            yield folder, below, files

    def _add(self, kind: Kind, folder: Path, drafts: Sequence[Draft]) -> None:
        self.found += [Found(kind, folder, draft) for draft in drafts]

    def _visit(self, folder: Path, below: list[str], files: list[str]) -> None:
        """Read a folder's own logs. Emptying `below` keeps the walk out of its subfolders."""
        if wandb.FOLDER.fullmatch(folder.name) or any(name.endswith(".wandb") for name in files):
            with _written_by("wandb", folder):
                draft = wandb.read_folder(folder, self.notes)
            self._add(Kind.WANDB, folder, [draft] if draft else [])
            below.clear()
            return
        if "meta.yaml" in files and (drafts := mlflow.read_experiment(folder)) is not None:
            self._add(Kind.MLFLOW, folder, drafts)
            below.clear()
            return
        if folder.name == "mlruns":  # beside a database, it holds only artifacts
            below[:] = [name for name in below if (folder / name / "meta.yaml").is_file()]
        self.files[folder] = files
        if {"result.json", "params.json"} <= set(files) and text_logs.is_ray_trial(folder):
            with _written_by("Ray Tune", folder):
                self._add(Kind.RAY, folder, [text_logs.read_ray_trial(folder)])
            below.clear()
            return
        saved = [name for name in below if (folder / name / "trainer_state.json").is_file()]
        saved = [name for name in saved if name.startswith("checkpoint-")]
        if saved or "trainer_state.json" in files:
            with _written_by("the Trainer", folder):
                draft = text_logs.read_trainer([folder, *(folder / name for name in saved)])
            self._add(Kind.TRAINER, folder, [draft])
            self.jobs.add(folder)
            below[:] = [name for name in below if name not in saved]
        self._read_files(folder, [name for name in files if (folder / name).is_file()])

    def _read_files(self, folder: Path, files: list[str]) -> None:
        logs: dict[Path, list[Draft]] = {}
        for path in (folder / name for name in files):
            if not path.name.lower().endswith(text_logs.SUFFIXES):
                self._read_file(path)
            elif drafts := text_logs.read_log(path, self.mark, self.encoding, self.notes):
                logs[path] = drafts
        generic = [path for path in logs if text_logs.GENERIC.fullmatch(path.stem)]
        # adam.csv and sgd.csv are two runs, but beside metrics.csv and settings, gpu.csv is none.
        own = list(logs) if generic and settings_files.are_among(files) else generic
        single = {path.stem: logs.pop(path)[0] for path in own if len(logs[path]) == 1}
        if single:
            self._add(Kind.TEXT, folder, [text_logs.join(single)])
        for path, drafts in logs.items():
            if path in own:
                self._add(Kind.TEXT, folder, drafts)
                continue
            for name in settings_files.named_after(path, files):
                if folder / name not in logs:
                    self.files[folder] = [each for each in self.files[folder] if each != name]
                    text_logs.add_own_file(drafts, folder / name)
            self._add(Kind.TEXT, path.with_suffix(""), drafts)
        self._add(Kind.SUMMARY, folder, text_logs.read_summaries(folder, files))

    def _read_file(self, path: Path) -> None:
        if named := tensorboard.FILE.fullmatch(path.name):
            self.hosts.add(named["host"] or "")
            folder, parts = tensorboard.read_file(path, self.notes)
            self.events[folder] += parts
        elif path.suffix == ".wandb":
            self._visit(path.parent, [], [path.name])
        elif path == self.root or re.fullmatch(r"ml(flow|runs).*\.(db|sqlite3?)", path.name):
            self._add(Kind.MLFLOW, path, mlflow.read_database(path))

    def _settings(self, folder: Path) -> dict[str, Any]:
        found = settings_files.in_folder(folder, self.files.get(folder, ()))
        if (folder / ".hydra").is_dir():
            found |= settings_files.of_hydra(folder / ".hydra")
        return found

    def _by_home(self) -> dict[Path, list[Found]]:
        """Logs by their run's folder, which has the settings. A log may lie some levels below it,
        if no other of its kind does."""
        counts: dict[Path, dict[Kind, set[Path]]] = defaultdict(lambda: defaultdict(set))
        for each in self.found:
            for folder in self._upwards(each.folder):
                counts[folder][each.kind].add(each.folder)

        def home(each: Found) -> Path:
            above = self._upwards(each.folder)
            if jobs := [folder for folder in above if folder in self.jobs]:
                return jobs[-1] if len(counts[jobs[-1]][Kind.TRAINER]) < 2 else jobs[0]
            if each.kind <= Kind.MLFLOW:
                return each.folder
            for folder in above:
                if folder != each.folder and any(len(k) > 1 for k in counts[folder].values()):
                    break
                if settings_files.are_among(self.files.get(folder, ())):
                    return folder
            return each.folder

        return grouped(self.found, home)

    def _upwards(self, folder: Path) -> list[Path]:
        return [folder, *(each for each in folder.parents if each.is_relative_to(self.root))]

    def _from_above(self, home: Path) -> dict[str, Any]:
        """The settings that a log shares with others, such as its folds, and what sets it apart."""
        for folder in self._upwards(home)[1:]:
            files = [
                name for name in self.files.get(folder, ()) if settings_files.are_among([name])
            ]
            if files and folder not in self.shared:
                # At the top, or among several, a file need not be the one that these runs used.
                is_theirs = folder != self.root and len(files) == 1
                self.shared[folder] = self._settings(folder) if is_theirs else {}
            if files:
                own = path_settings.settings_in_path(self._parts(home, folder))
                return self.shared[folder] | own if self.shared[folder] else {}
        return {}

    def _runs_of(self, home: Path, members: list[Found]) -> list[Found]:
        runs = joining.one_for_each_training(members)
        shared = self._settings(home)
        if not shared and home not in self.jobs and runs[0].kind > Kind.RAY:
            shared = self._from_above(home)
        for folder, alike in grouped(runs, lambda run: run.folder).items():
            settings = shared | (self._settings(folder) if folder != home else {})
            for run in alike:
                run.draft.params = settings | run.draft.params
                if len(runs) == 1:
                    run.folder = home
                elif len(alike) < len(runs) and run.kind > Kind.MLFLOW:
                    run.draft.params |= path_settings.settings_in_path(self._parts(folder, home))
                joining.identify(run)
            if len(alike) > 1 and alike[0].kind > Kind.MLFLOW:
                self._note_trainings(folder, [run.draft for run in alike], alike[0].kind, settings)
        return runs

    def _note_trainings(
        self, folder: Path, drafts: list[Draft], kind: Kind, settings: dict[str, Any]
    ) -> None:
        """A settings file holds only the last training's, and a text log that starts over may be
        of one model that was trained further. Either way the earlier ones can't be samples."""
        note = f"{folder} holds {len(drafts)} trainings, and each became a run."
        if settings or kind == Kind.TEXT:
            for draft in drafts:
                draft.sample = draft.former_id or drafts[0].sample
            note += " Of those with equal settings, statistics count only the last."
        self.notes.append(note)

    def _parts(self, folder: Path, top: Path) -> list[str]:
        """The folders between the two. TensorBoard's default ones hold the host's name."""
        parts = list(folder.relative_to(top).parts) if folder.is_relative_to(top) else []
        for host in filter(None, self.hosts):
            parts = [re.sub(rf"(?<=-\d\d)_{re.escape(host)}", "", part) for part in parts]
        return parts

    def _name(self, runs: list[Found]) -> None:
        """Name runs by their folders. Those give the settings too, where nothing else does."""
        alike = grouped(runs, lambda run: canonical(run.draft.params))
        in_path = {}
        for run in runs:
            parts = self._parts(run.folder, self.root) or self._parts(run.folder, run.folder.parent)
            run.draft.name = "/".join(parts)
            in_path[id(run)] = path_settings.settings_in_path(parts)
        path_settings.drop_numbering(list(in_path.values()))
        # If most runs share their settings with one in a folder of another name, as in sst2/ and
        # mrpc/, then what was varied is only in those names.
        unclear = 0
        for group in alike.values():
            if (
                group[0].kind != Kind.RAY
                and len({canonical(in_path[id(run)]) for run in group}) > 1
            ):
                unclear += len(group)
        for run in runs:
            if not run.draft.params or unclear > len(runs) / 2:
                run.draft.params = in_path[id(run)] | run.draft.params
                run.draft.named_by_path = True
