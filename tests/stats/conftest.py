"""Lab books with made-up runs, written straight into the registry."""

import itertools

import numpy as np
import pytest

from labbook.grouping import grouped
from labbook.registry import recording, tables
from labbook.registry.identity import identity
from labbook.registry.records import ResultRecord, RunRecord, new_id


class Lab:
    """Collects runs; `save` writes those that are new."""

    def __init__(self, book):
        self.book = book
        self.clock = itertools.count(1_700_000_000)
        self.pending = []
        self.weights = {}
        """The hash of some runs' final checkpoints, by id."""

    def run(
        self,
        backend,
        results=(),
        *,
        parent=None,
        sweep=None,
        status="done",
        data="mnist",
        facts=(),
        **params,
    ):
        """`results` is a dict, or a list of (name, coordinates, value)."""
        facts = {
            "version": 1,
            "synthetic": data == "signs",
            "data_fingerprint": data,
            **dict(facts),
        }
        if parent:
            data = parent.data_name
            facts |= {"synthetic": parent.synthetic, "data_fingerprint": parent.data_fingerprint}
        created = next(self.clock)
        run = RunRecord(
            id=facts.pop("id", new_id(str(created))),
            backend=backend,
            identity=identity(
                backend,
                facts["version"],
                params,
                facts["data_fingerprint"],
                parent and parent.identity,
            ),
            parent_id=parent and parent.id,
            status=status,
            data_name=data,
            created=created,
            params=params,
            sweeps=sweep.split(",") if sweep else [],
            **facts,
        )
        if isinstance(results, dict):
            results = [(name, {}, value) for name, value in results.items()]
        self.pending.append((run, [ResultRecord(*each) for each in results]))
        return run

    def save(self):
        with self.book.write() as session:
            recording.add_runs(session, [run for run, _ in self.pending])
            recording.add_results(session, {run.id: results for run, results in self.pending})
            members = [(name, run.id) for run, _ in self.pending for name in run.sweeps]
            for name, own in grouped(members, lambda member: member[0]).items():
                recording.add_to_sweep(session, name, [run_id for _, run_id in own])
            rows = [(run_id, "final", sha256, 1) for run_id, sha256 in self.weights.items()]
            recording.put(session, tables.Checkpoint, rows)
        self.pending = []

    def study(self, wds=(0.0, 0.1), seeds=5, layers=(3, 10), sae_seeds=2, sweep="wd", **options):
        """ViTs with SAEs on them. Returns the dead counts by (wd, layer), as [ViT][SAE seed]."""
        rng = np.random.default_rng(0)
        dead = {}
        for wd, seed in itertools.product(wds, range(seeds)):
            results = [("accuracy", {}, rng.normal(0.9 - wd / 10, 0.01))]
            results += [("effective_rank", {"layer": n}, rng.normal(60 - n, 4)) for n in range(12)]
            vit = self.run("vit", results, sweep=sweep, wd=wd, lr=1e-3, seed=seed, **options)
            for layer in layers:
                counts = rng.normal(900 - 500 * wd * layer, 80, sae_seeds).tolist()
                dead.setdefault((wd, layer), []).append(counts)
                for sae_seed, count in enumerate(counts):
                    self.run(
                        "sae",
                        {"dead": count, "l0": rng.normal(50, 5)},
                        parent=vit,
                        sweep=sweep and f"{sweep}-sae",
                        layer=layer,
                        lr=1e-4,
                        seed=sae_seed,
                    )
        self.save()
        return dead


@pytest.fixture
def lab(book):
    return Lab(book)
