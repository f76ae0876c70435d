"""Backends without torch, whose faults and pace a test sets through the environment."""

import math
import os
import signal
import sys
import time
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from labbook.backend import Backend, figure, measure
from labbook.errors import Unavailable, UsageError

ABSENT = Path.home() / "private folder" / "absent.txt"


def trace(*words):
    if path := os.environ.get("TOY_TRACE"):
        with Path(path).open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")


class Position:
    def __init__(self):
        self.x = np.zeros(4)

    def state_dict(self):
        return {"x": self.x}

    def load_state_dict(self, tensors):
        self.x = tensors["x"].copy()


class Walk(Backend):
    """A random walk [with drift]."""

    presets: ClassVar = {"long": {"length": 7, "drift": 2.0}}

    drift: float = Field(0, ge=0)
    """Added at [red]every[/red] step."""
    length: int = Field(5, ge=1)
    size: Literal[8, 16] = 8
    label: str | None = None
    mirror: bool = False
    fault: Literal["none", "raise", "exit", "nan", "crash"] = "none"

    def train(self, run):
        trace("train", run.id, os.getpid(), os.environ.get("OMP_NUM_THREADS"), run.device)
        print("a backend's own chatter")
        position = Position()
        for step in run.steps(self.length, position):
            time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
            position.x += np.random.default_rng([self.seed, step]).normal(size=4) + self.drift
            run.log(step, loss=math.nan if self.fault == "nan" else position.x.sum())
            if step == 1:
                run.result(early=position.x[0])
        self._misbehave()
        run.save({"x": position.x + float(os.environ.get("TOY_ROUNDING", 0))})
        run.result(distance=position.x.sum())
        run.result(at={"axis": np.int64(2)}, coordinate=position.x[2])
        run.array("path", position.x)
        if name := os.environ.get("TOY_RESULT"):
            run.result(at={name: name}, **{name: position.x[0]})
        run.note(unit="metres")

    def _misbehave(self):
        if os.environ.get("TOY_MENDED"):
            return
        if self.fault == "raise":
            ABSENT.read_text()
        if self.fault == "exit":
            sys.exit(0)
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)

    @measure()
    def spread(self, run):
        trace("spread", run.id)
        if os.environ.get("TOY_OFFLINE"):
            raise Unavailable("The ruler is not here.")
        if os.environ.get("TOY_BUG"):
            raise ZeroDivisionError("a bug")
        run.result(spread=run.weights(framework="np")["x"].std())

    @measure(default=False)
    def oddities(self, run):
        run.result(undefined=math.nan, huge=math.inf, tiny=-math.inf, reason="0 / 0")

    @measure(peers=True)
    def company(self, run):
        run.result(peers=len(run.peers()), replicates=len(run.peers(differing=["seed"])))

    @figure
    def ends(self, run):
        from matplotlib.figure import Figure

        drawn = Figure()
        drawn.subplots().plot(run.weights(framework="np")["x"])
        return drawn

    def export(self, run, folder):
        (folder / "x.txt").write_text(str(run.weights(framework="np")["x"]))


class Twig(Backend):
    """Grows on a walk, which it can make itself, or on a leaf."""

    parent_backend: ClassVar = ("walk", "leaf")
    parent_flags: ClassVar = ("walk", ("drift", "length"))
    headline: ClassVar = {"height": ("shadow",), "absent": ()}

    height: int = Field(1, ge=1)

    def train(self, run):
        run.result(height=self.height, shadow=0.25, clutter=7)
        run.result(siblings=len(run.siblings()), waiting=len(run.siblings(unfinished=True)))

    def clean_up(self, run):
        trace("clean", len(run.siblings(unfinished=True)))


class Leaf(Backend):
    """Scales where its parent ended."""

    parent_backend: ClassVar = "walk"

    scale: float = 1.0
    needs: int = 0

    def prepare(self, parent):
        if parent.config.length < self.needs:
            raise UsageError(f"The parent is shorter than {self.needs}.")
        return self, None

    def train(self, run):
        trace("train", run.id, os.getpid())
        run.result(scaled=self.scale * run.parent.weights(framework="np")["x"].sum())
