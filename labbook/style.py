"""The look of every figure, labbook's own and the backends'. It needs no pyplot and no screen."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

if TYPE_CHECKING:
    from matplotlib.backend_bases import RendererBase
    from numpy.typing import NDArray

COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
"""Okabe and Ito's colour-blind safe palette, with grey for its yellow, which is faint on white."""
DIVERGING = "RdBu_r"
"""The colormap for signed values: blue below zero, red above."""
GRADED = "viridis"
"""The colormap for the levels of a number."""
PANEL = (4.6, 3.2)
"""Inches. One panel fits a column of a paper."""

_LOOK: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={COLORS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.7,
    "grid.color": "#e6e6e6",
}
_OWN_FONT = "DejaVu Sans"
_NUMBER_AS_MATH = r"$\mathdefault{"
"""How matplotlib's own tick labels start, such as the powers of ten on a log axis."""


class PlainTextFigure(Figure):
    """A figure in which "$" is a dollar sign: labels hold users' names, never formulas."""

    def draw(self, renderer: RendererBase) -> None:
        self._keep_text_plain()
        super().draw(renderer)

    def fix_layout(self) -> None:
        """Lay it out now and for good. Saving then draws it once, where it would draw twice."""
        if engine := self.get_layout_engine():
            self._keep_text_plain()
            engine.execute(self)
            self.set_layout_engine(None)

    def _keep_text_plain(self) -> None:
        for axes in self.axes:
            axes.get_xticklabels()  # tick labels exist only once they are asked for
            axes.get_yticklabels()
        for text in self.findobj(Text):
            if "$" in text.get_text() and not text.get_text().startswith(_NUMBER_AS_MATH):
                text.set_parse_math(False)
            if fonts := _further_fonts(text):
                text.set_fontfamily([*text.get_fontfamily(), *fonts])

    def unprintable(self) -> list[str]:
        """The characters of its labels that no installed font has."""
        self._keep_text_plain()
        characters = {each for text in self.findobj(Text) for each in text.get_text()}
        return sorted(each for each in characters if not each.isascii() and not _font_with(each))


def _further_fonts(text: Text) -> list[str]:
    """matplotlib's own font lacks Chinese, Japanese and Korean, and would draw boxes."""
    fonts = {_font_with(each) for each in text.get_text() if not each.isascii()}
    return sorted(fonts - {"", _OWN_FONT, *text.get_fontfamily()})


@cache
def _font_with(character: str) -> str:
    fonts = [each for each in font_manager.fontManager.ttflist if "Last Resort" not in each.name]
    for font in sorted(fonts, key=lambda each: (each.name != _OWN_FONT, each.name)):
        with suppress(OSError, RuntimeError):  # matplotlib's list outlives a font's file
            if font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
    return ""


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None
) -> tuple[Figure, NDArray[Any]]:
    """A figure of `size` inches that lays itself out, and its axes as a [rows, columns] array."""
    with matplotlib.rc_context(_LOOK):
        figure = PlainTextFigure(
            figsize=size or (PANEL[0] * columns, PANEL[1] * rows), layout="constrained"
        )
        return figure, figure.subplots(rows, columns, squeeze=False)
