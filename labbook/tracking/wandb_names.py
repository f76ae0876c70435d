"""The names that a script finds in `labbook` after `import labbook as wandb`."""

from __future__ import annotations

from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from labbook.tracking.not_kept import NOT_KEPT, NotKept

_DEFINED = {
    "init": "tracking.session:init",
    "log": "tracking.session:log",
    "finish": "tracking.session:finish",
    "join": "tracking.session:finish",
    "sweep": "tracking.sweeping:sweep",
    "Run": "tracking.run:Run",
    "Config": "tracking.values:Config",
    "errors": "errors:",
}
_OF_THE_RUN = ("config", "summary", "define_metric", "save")
_ON_A_SERVER = ("Api", "agent", "restore", "use_artifact", "use_model")


def attribute(name: str) -> Any:
    """Python also asks for each module of labbook's before it imports it, so this imports late."""
    if name in _DEFINED:
        return resolve_name(f"labbook.{_DEFINED[name]}")
    if name == "run":
        return resolve_name("labbook.tracking.session:current")()
    if name in _OF_THE_RUN:
        return getattr(resolve_name("labbook.tracking.session:current_or_blank")(), name)
    if name in NOT_KEPT:
        return NotKept(name)
    if name in ("login", "setup", "require", "teardown"):  # there is no account or service
        return lambda *args, **options: True
    if name == "Settings":
        return SimpleNamespace
    if name == "util":
        new_id = resolve_name("labbook.registry.records:new_id")
        return SimpleNamespace(generate_id=lambda length=0: new_id())
    if name == "__version__":
        return resolve_name("importlib.metadata:version")("labbook")
    if name in _ON_A_SERVER:
        raise AttributeError(
            f"labbook has no {name}, which fetches from wandb's servers. Read runs with "
            "labbook.open(), and sweep with labbook.sweep()."
        )
    raise AttributeError(f"module 'labbook' has no attribute {name!r}")
