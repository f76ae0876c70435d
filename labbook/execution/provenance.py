"""Where a run came from, without anything that names a person or a machine."""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
import traceback
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

import psutil

from labbook import plugins
from labbook.file_plugins import FilePoint

PACKAGES = ("labbook", "numpy", "scipy", "torch", "torchvision", "timm", "open_clip_torch")
MAX_ERROR_LENGTH = 8000
_FOLDERS = re.compile(
    r"""(?<=['"])(?:[A-Za-z]:\\|/)[^'"\n]*[/\\](?=[^'"\n]*['"])"""  # in quotes, spaces and all
    r"""|(?<![\w./)\]])(?<!http:)(?<!https:)(?:[A-Za-z]:\\|/+)(?:[^\s/\\'"]+[/\\])+"""
)


@cache
def provenance(backend: str, database: Path, script: Path | None = None) -> dict[str, Any]:
    """Read once per process: that is when the code was imported."""
    point = plugins.installed().get(backend)  # a script's runs have no plugin
    source = point.path if isinstance(point, FilePoint) else script
    plugin = point.dist if point else None
    packages = {plugin.name: plugin.version} if plugin else {}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return {
        "git": _git(database, source.parent if source else Path()),
        "packages": {"python": platform.python_version(), **packages},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": _cpu_name(),
            "cores": cores(),
            "memory": psutil.virtual_memory().total,
            "gpus": gpus(),
        },
    }


def cores() -> int:
    """The physical cores that this process may use."""
    physical = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return min(physical, len(process.cpu_affinity())) if psutil.LINUX else physical


@cache
def gpus() -> list[str]:
    """The names of the NVIDIA GPUs, found without importing torch."""
    return (_output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") or "").splitlines()


def without_paths(text: str) -> str:
    """Text for a row: paths lose their folders, and the machine its name."""
    text = _FOLDERS.sub("", text.replace(str(Path.home()) + "/", "/home/"))
    if len(host := platform.node()) > 3:
        text = re.sub(rf"\b{re.escape(host)}\b", "<host>", text)
    return text


def short_traceback(error: BaseException) -> str:
    """The traceback from the backend's code on, with each file as folder/name."""
    frames = traceback.extract_tb(error.__traceback__)
    package = Path(__file__).parents[1]
    ours = (package / "execution", package / "tracking")
    own = [each for each in frames if Path(each.filename).parent not in ours]
    lines = [
        f"  {'/'.join(_last_parts(each.filename))}:{each.lineno} in {each.name}\n    {each.line}\n"
        for each in own or frames
    ]
    message = "".join(traceback.format_exception_only(error))[: MAX_ERROR_LENGTH // 2]
    return without_paths("".join(lines) + message).rstrip()[-MAX_ERROR_LENGTH:]


def _last_parts(filename: str) -> tuple[str, ...]:
    """A package's folder helps to find the file; any other folder could be a user's name."""
    in_package = (Path(filename).parent / "__init__.py").exists()
    return PurePath(filename).parts[-2 if in_package else -1 :]


def _git(database: Path, folder: Path) -> dict[str, Any] | None:
    git = ("git", "-C", str(folder), "--no-optional-locks")
    found = _output(*git, "rev-parse", "--show-toplevel", "HEAD")
    if not found:
        return None
    root, _, commit = found.rpartition("\n")
    changed = _output(*git, "diff", "HEAD", "--name-only", "-z") or ""
    paths = {(Path(root) / name).resolve() for name in changed.split("\0") if name}
    return {"commit": commit, "dirty": bool(paths - {database})}


def _cpu_name() -> str:
    if psutil.LINUX and (
        name := re.search("model name.*: (.*)", Path("/proc/cpuinfo").read_text())
    ):
        return name[1]
    return platform.processor()


def _output(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stdout.strip() if done.returncode == 0 else None
