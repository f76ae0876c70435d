"""Figures as the bytes of a file."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib

from labbook.errors import UsageError
from labbook.plotting.origin import is_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def form_of(path: Path) -> str:
    if not is_figure(path.name):
        raise UsageError(f"End the name {path} in .png, .svg or .pdf.")
    return path.suffix.lower()[1:]


def encode(figure: Figure, form: str, dpi: int = 300, live_text: bool = False) -> bytes:
    """The bytes of a png, svg or pdf file, the same each time. `live_text` keeps an SVG small."""
    settings: dict[Any, Any] = {
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
        "svg.fonttype": "none" if live_text else "path",
        "svg.hashsalt": "labbook",
    }
    undated: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    content = io.BytesIO()
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format=form, dpi=dpi, metadata=undated.get(form))
    return content.getvalue()
