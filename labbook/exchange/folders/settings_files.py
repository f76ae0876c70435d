"""Reads settings as data. Neither a YAML tag nor a pickle runs any code here."""

from __future__ import annotations

import json
import pickle
import re
import tomllib
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from labbook import logged
from labbook.errors import LabbookError
from labbook.exchange.reshaping import python_value
from labbook.exchange.sheets import check_size

_WORDS = "hparams|hyperparameters|hyp|args|opts?|config|cfg|params|settings|options|flags"
_SETTINGS = re.compile(
    rf"(?!tokenizer|generation|preprocessor)(.*[._-])?({_WORDS})\.(ya?ml|json|toml)",
    re.IGNORECASE,
)
_QUOTED_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9]|\.0)?(e-[0-9]+)?")
"""One that loses nothing as a number, as 007 or a version 1.10 would."""
MAX_VALUES = 100_000
"""In one YAML file, once its aliases are spelt out."""


def are_among(files: Collection[str]) -> bool:
    return any(map(_SETTINGS.fullmatch, files))


def named_after(log: Path, files: Collection[str]) -> list[str]:
    """Beside adam.csv: adam.json, adam_config.yaml and the like."""
    own = re.compile(rf"{re.escape(log.stem)}([._-]({_WORDS}))?\.(ya?ml|json|toml)", re.IGNORECASE)
    return [name for name in files if name != log.name and own.fullmatch(name)]


def in_folder(folder: Path, files: Collection[str]) -> dict[str, Any]:
    """The settings in a folder's files, flattened."""
    found: dict[str, Any] = {}
    for name in sorted(filter(_SETTINGS.fullmatch, files)):
        found |= logged.settings(load(folder / name))
    for name, value in found.items():
        if isinstance(value, str) and _QUOTED_NUMBER.fullmatch(value):
            found[name] = python_value(value)
    if {"imgsz", "lr0"} <= found.keys():  # Ultralytics lists where the run went among them
        for name in ("name", "project", "exist_ok", "resume"):
            found.pop(name, None)
    return found


def of_hydra(folder: Path) -> dict[str, Any]:
    """The job's config, and its overrides: only those tell which file of a group was chosen."""
    config, overrides = folder / "config.yaml", folder / "overrides.yaml"
    found = logged.settings(load(config)) if config.is_file() else {}
    for override in (load(overrides) if overrides.is_file() else None) or ():
        key, _, text = str(override).lstrip("+").partition("=")
        if key not in found and not key.startswith(("~", "hydra")):
            found |= logged.settings({key: _parse(overrides, text.encode(), ".yaml")})
    return found


def load(path: Path) -> Any:
    check_size(str(path), path.stat().st_size)
    return _parse(path, path.read_bytes(), path.suffix.lower())


def _parse(path: Path, content: bytes, suffix: str) -> Any:
    try:
        if suffix == ".json":
            return json.loads(content or "{}")
        if suffix == ".toml":
            return tomllib.loads(content.decode("utf-8-sig"))
        loader = _Loader(content)
        node = loader.get_single_node()
        return node and _Values(loader).of(node, ())
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise LabbookError(
            f"Can't read {path}: {cause}. Correct it or move it away. Nothing was imported."
        ) from None


class _Loader(yaml.SafeLoader):
    pass


# PyYAML follows YAML 1.1, in which 1e-3 is text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9.]*[0-9]\.?[eE][-+]?[0-9]+$"), "-+0123456789."
)


class _Values:
    """Plain values from YAML's nodes. A Python object counts as the data that it was saved with."""

    def __init__(self, loader: _Loader) -> None:
        self.loader = loader
        self.count = 0

    def of(self, node: yaml.Node, above: tuple[yaml.Node, ...]) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise ValueError(f"it holds over {MAX_VALUES:,} values, the limit")
        if node in above:
            return None
        kind = node.tag.rpartition(":")[2]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, (*above, node))
        if isinstance(node, yaml.SequenceNode):
            return _object(kind, [self.of(each, (*above, node)) for each in node.value])
        if kind in ("binary", "null", "bool", "int", "float"):
            return self.loader.construct_object(node)
        return node.value or ("" if kind == "str" else kind)

    def _mapping(self, node: yaml.MappingNode, above: tuple[yaml.Node, ...]) -> Any:
        found: dict[str, Any] = {}
        is_object = "python/" in node.tag
        for key, value in node.value:
            name = str(key.value)
            if name == "<<":
                merged = self.of(value, above)
                for each in merged if isinstance(merged, list) else [merged]:
                    found = dict(each or {}) | found
            elif not (is_object and name in ("_parent", "_metadata")):  # OmegaConf's
                found[name] = self.of(value, above)
        if not is_object:
            return found
        if "dtype" in node.tag:
            return found.get("args")
        for name in ("dictitems", "_content", "_val", "state"):
            if name in found:
                return found[name]
        return {name: value for name, value in found.items() if not name.startswith("_")}


def _object(kind: str, items: list[Any]) -> Any:
    if kind.endswith("multiarray.scalar"):  # NumPy's: a dtype, and !!binary
        import numpy as np

        try:
            return np.frombuffer(items[1], dtype=items[0][0])[0].item()
        except (TypeError, LookupError) as error:
            raise ValueError(f"a NumPy number is damaged: {error}") from None
    if kind.endswith("Path"):
        return str(Path(*map(str, items)))
    return items[0] if "." in kind and len(items) == 1 else items  # such as an enum's value


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps its data."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Inert


def of_trainer(path: Path) -> dict[str, Any]:
    """The plain values in the Hugging Face Trainer's training_args.bin."""
    try:
        with zipfile.ZipFile(path) as archive:
            [member] = [each for each in archive.infolist() if each.filename.endswith("data.pkl")]
            check_size(str(path), member.file_size)
            with archive.open(member) as file:
                state = dict(_DataOnly(file).load().state)
    except Exception as error:  # a damaged pickle can raise anything
        raise LabbookError(
            f"Can't read {path} ({error}). Move it away to import the rest."
        ) from None
    found = {}
    for name, value in state.items():
        if isinstance(value, _Inert) and len(value.arguments) == 1:
            value = value.arguments[0]  # an enum
        if isinstance(value, str | int | float | None) and not name.startswith("_"):
            found[name] = value
    return logged.settings(found)
