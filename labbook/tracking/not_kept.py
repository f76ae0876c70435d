"""What wandb keeps and labbook does not. Each is named once, and none stops a script."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

NOT_KEPT = frozenset(
    """
    Image Video Audio Html Table Histogram Plotly Object3D Molecule Graph Artifact AlertLevel
    plot plot_table sklearn tensorboard watch unwatch alert mark_preempting display
    log_artifact log_model link_artifact link_model log_code
    sdk data_types wandb_run termlog termwarn
    """.split()  # noqa: SIM905
)
_said: set[str] = set()


def say(message: str) -> None:
    with suppress(OSError, ValueError):  # a closed terminal must not end training
        print(f"labbook: {message}", file=sys.stderr)


def say_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        say(message)


class NotKept:
    """Stands in for such a class or function, and for whatever comes of calling it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **options: Any) -> NotKept:
        say_once(f"{self._name} is not kept. Only numbers, settings and checkpoints are.")
        return self

    def __getattr__(self, name: str) -> NotKept:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __setitem__(self, key: object, value: object) -> None:
        """As in `artifact.metadata["epoch"] = 3`."""

    def __enter__(self) -> NotKept:
        return self

    def __exit__(self, *fault: object) -> None:
        """As in `with artifact.new_file(name) as file`."""

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, NotKept) and instance._name == self._name

    def __repr__(self) -> str:
        return f"<{self._name}, not kept>"
