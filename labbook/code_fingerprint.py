"""A short hash of what Python source does, whatever its comments, docstrings, layout or place."""

from __future__ import annotations

import ast
import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path

LENGTH = 12
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def fingerprint(path: Path) -> str | None:
    """The hash of a source file and of the user's own modules that it imports, at any remove.

    Those are the modules that lie beside the file, or beside its top package; for an installed
    package, only its own. Nothing is imported. None if the file can't be read as Python.
    """
    path = path.resolve()
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    own, roots = root, [root, path.parent]  # a script's own folder is on its import path
    for folder in path.parents:
        if folder.name in _LIBRARY_FOLDERS:
            own, roots = folder / path.relative_to(folder).parts[0], [folder]
            break
    hashes, seen, waiting = [], {path}, [path]
    while waiting:
        file = waiting.pop()
        if (tree := _parse(file)) is None:
            if file == path:
                return None
            continue
        if words := list(_words(tree.body)):
            hashes.append(_hash(words))
        for imported in _imported_files(tree, file, roots):
            if imported not in seen and imported.is_relative_to(own):
                seen.add(imported)
                waiting.append(imported)
    return _hash(sorted(hashes))[:LENGTH]


def _hash(words: list[str]) -> str:
    return hashlib.sha256("\n".join(words).encode()).hexdigest()


def _parse(file: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has warned of these already
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _words(statements: list[ast.stmt]) -> Iterator[str]:
    """The syntax tree spelt out. Unlike `ast.dump`, this leaves out empty fields, which each new
    Python adds to."""
    waiting: list[object] = [each for each in statements if not _does_nothing(each)]
    while waiting:
        item = waiting.pop()
        if isinstance(item, ast.Constant):
            yield ascii(item.value)
        elif isinstance(item, ast.AST):
            fields = {name: value for name, value in ast.iter_fields(item) if value}
            yield f"{type(item).__name__}({' '.join(fields)})"
            waiting += fields.values()
        elif isinstance(item, list):
            kept = [each for each in item if not _does_nothing(each)]
            yield f"[{len(kept)}]"
            waiting += kept
        else:
            yield ascii(item)


def _does_nothing(node: object) -> bool:
    """Whether it is a docstring, `...` or `pass`."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def _imported_files(tree: ast.Module, file: Path, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules, folders = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            # What is imported from a package may itself be a module.
            modules = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            folders = list(file.parents[node.level - 1 : node.level]) if node.level else roots
        else:
            continue
        for folder in folders:
            for module in modules:
                yield from _files_along(folder, module)


def _files_along(folder: Path, module: str) -> Iterator[Path]:
    """The files that importing a dotted name from this folder would run."""
    for part in module.strip(".").split("."):
        for candidate in (folder / part / "__init__.py", folder / f"{part}.py"):
            if candidate.is_file():
                yield candidate
        folder /= part
        if not folder.is_dir():
            return
