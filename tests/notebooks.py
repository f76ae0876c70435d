"""Lab books filled without training, for the tests of export, plots and the report."""

import random
from importlib.metadata import EntryPoint
from typing import TYPE_CHECKING, Literal

from labbook import plugins
from labbook.backend import Backend, figure
from labbook.errors import Unavailable
from labbook.registry import recording, tables
from labbook.registry.identity import identity
from labbook.registry.records import ResultRecord, RunRecord, new_id

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AWKWARD = ["<script>alert(1)</script>", "=1+1", "$a_^$", "_x'; drop", 'é "b",\nc%']


class Pages:
    """Collects runs, and writes them in one transaction."""

    def __init__(self, book):
        self.book, self.runs, self.results, self.points = book, [], {}, []

    def add(self, backend, params, results=(), parent=None, sweep=None, curves=None, **facts):
        """`results` is {name: value}, or a list of (name, coordinates, value)."""
        made = identity(
            backend, 1, params, facts.get("data_name", "signs"), parent and parent.identity
        )
        number = len(self.runs)
        fields = {"status": "done", "data_name": "signs", "synthetic": True, "wall_seconds": 2.0}
        run = RunRecord(
            id=new_id(f"{made}{number}"),
            backend=backend,
            version=1,
            identity=made,
            parent_id=parent and parent.id,
            data_fingerprint=facts.get("data_name", "signs"),
            created=1.8e9 + number,
            params=params,
            sweeps=[sweep] if sweep else [],
            **fields | facts,
        )
        self.runs.append(run)
        listed = [(k, {}, v) for k, v in results.items()] if isinstance(results, dict) else results
        self.results[run.id] = [ResultRecord(*each) for each in listed]
        for name, values in (curves or {}).items():
            self.points += [(run.id, name, step, value) for step, value in enumerate(values)]
        return run

    def write(self):
        with self.book.write() as db:
            recording.add_runs(db, self.runs)
            recording.add_results(db, self.results)
            recording.put(db, tables.Point, self.points)
            for name in dict.fromkeys(name for run in self.runs for name in run.sweeps):
                recording.add_to_sweep(db, name, [r.id for r in self.runs if name in r.sweeps])
        return self


def decay_study(book, seeds=5, sweep="decay"):
    """Nets at two weight decays, each with two coders at each of two layers.

    Weight decay lowers `dead`, and has no effect on `l0` or `accuracy`.
    """
    pages, draw = Pages(book), random.Random(0)
    for wd in (0.0, 0.1):
        for seed in range(seeds):
            own = draw.gauss(0, 0.03)
            results = [("accuracy", {}, draw.gauss(0.9, 0.01))]
            results += [("rank", {"layer": k}, draw.gauss(50 + k, 3)) for k in range(12)]
            curves = {"loss": [1 / (1 + step) + wd + own for step in range(20)]}
            net = pages.add("net", {"wd": wd, "seed": seed}, results, None, sweep, curves)
            for layer in (3, 10):
                for again in range(2):
                    dead = 0.6 - 3 * wd + own + draw.gauss(0, 0.005)
                    results = {"dead": dead, "l0": draw.gauss(40, 4)}
                    curves = {"error": [dead / (1 + step) for step in range(5)]}
                    params = {"layer": layer, "seed": again}
                    pages.add("coder", params, results, net, f"{sweep}-coders", curves)
    return pages


class Painter(Backend):
    """A backend with pictures and a model to export."""

    faulty: bool = False

    def train(self, run):
        raise NotImplementedError

    @figure
    def strokes(
        self,
        run,
        count: int = 2,
        width: Literal[1, 3] = 1,
        only: list[int] | None = None,
        bold: bool = False,
    ) -> Figure:
        """Some `count` strokes."""
        from labbook.style import new_figure

        if self.faulty:
            raise Unavailable("The paint is not here.")
        drawn, axes = new_figure()
        axes[0, 0].set_title(repr((count, width, only, bold)))
        return drawn

    def export(self, run, folder):
        (folder / "weights.txt").write_text("1 2 3")
        if self.faulty:
            raise Unavailable("The second half is not here.")


def install_painter(monkeypatch):
    point = EntryPoint("painter", "notebooks:Painter", plugins.BACKENDS)
    found = {plugins.BACKENDS: {"painter": point}}
    monkeypatch.setattr(plugins, "installed", lambda group=plugins.BACKENDS: found.get(group, {}))
