"""Where a figure came from: the command and the runs, kept in its file."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

from labbook.errors import LabbookError
from labbook.query.columns import listed
from labbook.registry.database import FILE_NAME, Database

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from labbook.stats.population import Options

FIELDS = {"png": "Description", "svg": "Description", "pdf": "Subject"}
"""The field of each format's metadata that holds the origin, as JSON."""
_QUOTED_PATH = re.compile(r"""(?<=["'])(?:~\w*|[A-Za-z]:|\\)?[/\\][^"']+(?=["'])""")
_BARE_PATH = re.compile(r"(?<![^\s=(,])(?:~\w*|[A-Za-z]:|\\)?[/\\][^\s,)]+[/\\][^\s,)]*")


class Origin(NamedTuple):
    command: str
    runs: Sequence[str]


def command_line(
    book: Database, *words: str, options: Options | None = None, **flags: str | None
) -> str:
    """A command for the lab book's folder. It names no path, since figures get shared."""
    if options is not None:
        flags |= {"where": options.where, "unit": options.unit}
        flags |= {key: ",".join(listed(getattr(options, key))) for key in ("sweep", "per", "over")}
    if book.path.name != FILE_NAME:
        flags["db"] = book.path.name
    given = [word for name, value in flags.items() if value for word in (f"--{name}", value)]
    return " ".join(map(_quoted, ["labbook", *words, *given]))


def _quoted(word: str) -> str:
    """For a shell. SQL's single quotes read better inside double ones, where that is safe."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)


def without_folders(text: str) -> str:
    """Each absolute path in a user's words cut to its last part, since folders name people."""

    def last_part(found: re.Match[str]) -> str:
        return PureWindowsPath(found[0]).name  # it reads both kinds of slash

    if Path(text).is_absolute():
        return PureWindowsPath(text).name
    return _BARE_PATH.sub(last_part, _QUOTED_PATH.sub(last_part, text))


def stamp(figure: Figure, origin: Origin) -> Figure:
    """Make the figure's `savefig` write its origin into a PNG, SVG or PDF file."""
    plain_save, text = figure.savefig, json.dumps({"labbook": origin._asdict()})

    def savefig(fname: Any, **settings: Any) -> None:
        form = settings.get("format") or Path(str(fname)).suffix[1:] or "png"
        if field := FIELDS.get(form.lower()):
            settings["metadata"] = {field: text} | (settings.get("metadata") or {})
        plain_save(fname, **settings)

    vars(figure)["savefig"] = savefig
    return figure


def is_figure(name: str) -> bool:
    return Path(name).suffix.lower()[1:] in FIELDS


def read(path: Path) -> Origin:
    """The origin that a figure was saved with."""
    if not path.is_file():
        raise LabbookError(f"There is no file {path}. Check its name and folder.")
    try:
        stored = json.loads(_field(path))["labbook"]
        return Origin(str(stored["command"]), [str(run) for run in stored["runs"]])
    except Exception:  # each reader has its own errors for a file that is not what it says
        raise LabbookError(
            f"{path} doesn't say how it was made. Either labbook did not draw it, or another "
            "program has saved it since. Try the file that `labbook plot` wrote."
        ) from None


def _field(path: Path) -> str:
    form = path.suffix.lower()[1:]
    if form == "pdf":
        from pypdf import PdfReader

        metadata = PdfReader(path, strict=True).metadata
        return str(metadata and metadata.subject)
    if form == "png":
        from PIL import Image

        with Image.open(path) as image:
            return str(image.info[FIELDS[form]])
    from xml.etree import ElementTree

    return str(ElementTree.parse(path).findtext(".//{*}description"))
