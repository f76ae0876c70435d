"""What scripts hand over: configs, summaries, and numbers in whatever form they come."""

from __future__ import annotations

import copy
import dataclasses
import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from labbook.errors import UsageError

OnChange = Callable[[Mapping[str, Any]], None]
"""Takes the items that were set."""


def as_number(value: Any) -> float | None:
    """A number, or a tensor or array that holds just one, as a float. Anything else is None."""
    if isinstance(value, str | bytes):
        return None
    try:
        # Unlike float(), item() takes any shape with one element, and one that requires grad.
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The items of nested mappings, under dotted names that a lab book can store."""
    for key, value in values.items():
        name = f"{prefix}{key}".encode(errors="replace").decode()
        if isinstance(value, Mapping):
            yield from flattened(value, f"{name}.")
        else:
            yield name, value


def as_dict(config: Any) -> dict[str, Any]:
    """The top level of a config: a mapping, a YAML file's name, or an object with attributes."""
    if config is None:
        return {}
    if isinstance(config, str | Path):
        return _read_yaml(Path(config))
    if isinstance(config, Mapping):
        return dict(config)
    if dataclasses.is_dataclass(config):
        return {each.name: getattr(config, each.name) for each in dataclasses.fields(config)}
    for method in ("to_dict", "_asdict", "model_dump", "flag_values_dict"):
        if hasattr(config, method):  # transformers, a named tuple, pydantic, absl
            return dict(getattr(config, method)())
    if not hasattr(config, "__dict__"):
        raise UsageError(f"A config must be a dict or have attributes, unlike {config!r}.")
    # People also write their settings as the attributes of a class.
    attributes = {**vars(type(config)), **vars(config)}
    return {name: value for name, value in attributes.items() if _is_setting(name, value)}


def _is_setting(name: str, value: object) -> bool:
    is_method = hasattr(value, "__get__")  # functions and properties
    return not name.startswith("_") and not is_method


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    content = yaml.safe_load(path.read_bytes())
    if not isinstance(content, dict):
        raise UsageError(f"{path} is no config: it should hold names and their values.")
    for name, value in content.items():
        if isinstance(value, dict) and "value" in value and value.keys() <= {"value", "desc"}:
            content[name] = value["value"]  # as wandb writes them
    return content


def _copied(value: Any) -> Any:
    """With its own containers, since a loop may change one config in place for its next run."""
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    if type(value) is list:
        return [_copied(each) for each in value]
    if isinstance(value, Namespace | SimpleNamespace) or _is_dataclass_instance(value):
        duplicate = copy.copy(value)
        for name, each in getattr(value, "__dict__", {}).items():
            vars(duplicate)[name] = _copied(each)
        return duplicate
    if isinstance(value, Mapping | MutableSequence):  # such as Hydra's
        with suppress(TypeError):  # it holds what can't be copied
            return copy.deepcopy(value)
    return value


def _is_dataclass_instance(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


class Watched(MutableMapping[str, Any]):
    """A dict whose items are also attributes, and which reports each change."""

    _items: dict[str, Any]
    _changed: OnChange

    def __init__(self, items: Mapping[str, Any], changed: OnChange) -> None:
        vars(self).update(_items=_copied(dict(items)), _changed=changed)

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __delitem__(self, name: str) -> None:
        del self._items[name]
        self._changed({})

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f'The {type(self).__name__.lower()} has no "{name}".')
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or a pickle for a data loader or a checkpoint, is tied to no run."""
        return Config, (dict(self), unwatched)

    def update(self, values: Any = None, /, allow_val_change: Any = None, **more: Any) -> None:
        items = _copied(as_dict(values) | more)
        self._items.update(items)
        self._changed(items)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict = as_dict


def unwatched(items: Mapping[str, Any]) -> None:
    """For values that belong to no run."""


class Config(Watched):
    """A run's settings. They are recorded as they stand when it ends."""

    def setdefaults(self, values: Any) -> None:
        self.update({**as_dict(values), **self})


class Summary(Watched):
    """A run's results: what is set here, and else each curve's last value."""

    _last: Callable[[], dict[str, float]]

    def __init__(self, last: Callable[[], dict[str, float]], changed: OnChange) -> None:
        super().__init__({}, changed)
        vars(self)["_last"] = last

    def __getitem__(self, name: str) -> Any:
        return self._items[name] if name in self._items else self._last()[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._last(), **self._items})

    def __len__(self) -> int:
        return len({**self._last(), **self._items})

    def assigned(self) -> dict[str, Any]:
        """Only what has been set, under dotted names."""
        return dict(flattened(self._items))


class Aggregate:
    """What `define_metric(summary=...)` can ask of a curve. NaN counts for none of them."""

    KINDS = ("min", "max", "mean", "first", "last")

    def __init__(self, kinds: list[str]) -> None:
        self._kinds = kinds
        self._count = 0
        self._values = {"min": math.inf, "max": -math.inf, "mean": 0.0}

    def add(self, value: float) -> None:
        if math.isnan(value):
            return
        self._count += 1
        values = self._values
        values["min"], values["max"] = min(values["min"], value), max(values["max"], value)
        values["mean"] += (value - values["mean"]) / self._count
        values.setdefault("first", value)
        values["last"] = value

    def results(self, name: str) -> dict[str, float]:
        """As `acc.max`, which is how wandb's nested summary is read, too."""
        return {f"{name}.{kind}": self._values[kind] for kind in self._kinds if self._count}
