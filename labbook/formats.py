"""Tables as text, CSV, Markdown, LaTeX or strict JSON, and the escaping of users' text."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    LATEX = "latex"


class NumericText(str):
    """Numbers already spelt out, such as "-0.5 [-0.8, 0.1]". They align to the right."""

    __slots__ = ()


@dataclass
class Table:
    """Cells are plain values, and None is a missing one. CSV and JSON hold only the cells."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    notes: Sequence[str] = field(default_factory=list)
    keys: int = 1
    """How many of the first columns identify a row. A narrow terminal repeats them."""

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def numeric(self) -> list[bool]:
        """For each column, whether it holds only numbers."""
        numbers = {int, float, NumericText, type(None)}
        by_column = zip(*self.rows, strict=True) if self.rows else ([""] for _ in self.columns)
        return [
            all(kind in numbers or issubclass(kind, float) for kind in set(map(type, cells)))
            for cells in by_column
        ]


def number(value: float, digits: int = 4) -> str:
    """A number for people: `digits` significant figures, and all of a whole part below 10^9."""
    if isinstance(value, int):
        return str(value)
    if value != value:
        return "NaN"
    short = f"{value:z.{digits}g}"
    return f"{value:.0f}" if "+" in short and abs(value) < 1e9 else short


def text(value: Any) -> str:
    """Any cell for people. It still needs the escaping of wherever it goes."""
    if isinstance(value, float):
        return number(value)
    return str(value) if type(value) is int else exact(value)


def exact(value: Any) -> str:
    """Any cell at full precision."""
    if value is None or isinstance(value, str):
        return value or ""
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value)
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_param(value: Any) -> str:
    """A parameter's value in a label: all its digits, without a trailing ".0"."""
    if isinstance(value, float):
        return number(value) if not math.isfinite(value) else repr(value).removesuffix(".0")
    return "none" if value is None else exact(value)


def unrounded(value: Any) -> Any:
    """A cell that keeps its digits, as a parameter must, or two levels could merge."""
    return NumericText(format_param(value)) if isinstance(value, float) else value


def p_value(p: float) -> str:
    """Three figures, or two with an exponent. A p below 0.05 never reads as 0.05."""
    if p < 1e-4:
        return f"{p:.1e}"
    return number(p, 8 if p < 0.05 <= float(number(p, 3)) else 3)


def join_words(items: Sequence[str], most: int = 4) -> str:
    """The items as in a sentence, or the first few and a count."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def describe_at(at: Mapping[str, Any], synthetic: bool = False) -> str:
    """Such as "data = signs (synthetic), layer = 3"."""
    parts = {name: f"{name} = {format_param(value)}" for name, value in at.items()}
    if synthetic and "data" in parts:
        parts["data"] += " (synthetic)"
    words = ", ".join(parts.values())
    return f"{words} (synthetic data)" if synthetic and "data" not in parts else words


def with_interval(centre: float, interval: tuple[float, float], digits: int = 4) -> str:
    """Such as "0.91 [0.89, 0.93]", with more digits if the bounds would look alike."""
    low, high = interval
    if low != low:
        return number(centre, digits)
    digits = digits_apart(low, high, digits)
    return f"{number(centre, digits)} [{number(low, digits)}, {number(high, digits)}]"


def digits_apart(low: float, high: float, least: int) -> int:
    """Enough digits to tell an interval's bounds apart, unless only rounding parts them."""
    digits = least
    while has_width(low, high) and number(low, digits) == number(high, digits):
        digits += 1
    return digits


def has_width(low: float, high: float) -> bool:
    """False for an interval of equal values, whose bounds may still differ by rounding."""
    return low < high and not math.isclose(low, high, rel_tol=1e-12)


def span(counts: Collection[int]) -> str:
    """Such as "4 to 6", or "4" if all are."""
    return f"{min(counts)} to {max(counts)}" if max(counts) > min(counts) else str(min(counts))


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{0 if seconds >= 10 else 1}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def prefixed(label: str, words: str) -> str:
    """The words after the label and a colon, if there is a label."""
    return f"{label}: {words}" if label else words


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def plain(value: Any) -> Any:
    """A value that strict JSON can hold: NaN and the infinities become strings."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return value.hex()
    return plain(value.tolist())  # numpy's scalars and arrays


def to_json(value: Any) -> str:
    """Strict JSON. A list has one item on each line, which is quick to write and to grep."""
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(map(_json_line, value)) + "\n]"
    return json.dumps(plain(value), indent=2, allow_nan=False)


_encode_strictly = json.JSONEncoder(allow_nan=False).encode


def _json_line(value: Any) -> str:
    try:
        return _encode_strictly(value)
    except (ValueError, TypeError):  # walking every value first would triple the time of `ls`
        return _encode_strictly(plain(value))


_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_MINUS = re.compile(r"(?<!e)-")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # or a row's first cell is an argument of \\
    | {"τ": r"$\tau$", "ε": r"$\varepsilon$", "²": "$^2$", "×": r"$\times$", "±": r"$\pm$"}
)


def escape_terminal(words: str) -> str:
    """Spell out control characters, so that text can't move the cursor or break a row."""
    if words.isprintable():
        return words
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), words)


def escape_markdown(words: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", escape_terminal(words))


def escape_latex(words: str) -> str:
    return escape_terminal(words).translate(_LATEX)


def escape_formula(words: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + words if _FORMULA.match(words) else words


def unescape_formula(words: str) -> str:
    """Undo `escape_formula`."""
    return words[1:] if words.startswith("'") and _FORMULA.match(words) else words


def render(table: Table, form: Format | str, width: int | None = None) -> str:
    """The table without a final newline. `width` wraps the title and notes of plain text."""
    match Format(form):
        case Format.TABLE:
            return _to_text(table, width)
        case Format.JSON:
            return to_json(table.records())
        case Format.CSV:
            return _to_csv(table)
        case Format.MARKDOWN:
            return _to_markdown(table)
        case Format.LATEX:
            return _to_latex(table)


def _to_csv(table: Table) -> str:
    def line(row: Iterable[Any]) -> str:
        out = io.StringIO()  # with its default line end, the writer quotes both \r and \n
        csv.writer(out).writerow(escape_formula(v) if isinstance(v, str) else exact(v) for v in row)
        return out.getvalue().removesuffix("\r\n")

    return "\n".join(map(line, [table.columns, *table.rows]))


def _to_markdown(table: Table) -> str:
    def line(row: Iterable[Any]) -> str:
        cells = (v if isinstance(v, NumericText) else escape_markdown(text(v)) for v in row)
        return "| " + " | ".join(cells) + " |"

    rule = "|" + "|".join("--:" if right else ":--" for right in table.numeric()) + "|"
    blocks = [
        table.title and f"**{escape_markdown(table.title)}**",
        "\n".join([line(table.columns), rule, *map(line, table.rows)]) if table.columns else "",
        "\n".join(f"- {escape_markdown(note)}" for note in table.notes),
    ]
    return "\n\n".join(filter(None, blocks))


def _to_latex(table: Table) -> str:
    """A booktabs tabular, to put in a table environment. The title and notes are comments."""

    def line(row: Iterable[Any]) -> str:
        return " & ".join(map(_latex_cell, row)) + r" \\"

    lines = [f"% {escape_terminal(words)}" for words in (table.title, *table.notes) if words]
    if table.columns:
        alignment = "".join("r" if right else "l" for right in table.numeric())
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(table.columns)]
        lines += [r"\midrule", *map(line, table.rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def _latex_cell(value: Any) -> str:
    words = escape_latex(text(value))
    return _MINUS.sub("$-$", words) if isinstance(value, int | float | NumericText) else words


GAP = "  "
MAX_PADDING = 200
"""A longer cell overruns its column, or one long text would be paid for in every row."""


def padded_columns(table: Table) -> list[list[str]]:
    """Each column as lines of one width, its heading first."""
    columns = []
    for right, *cells in zip(table.numeric(), table.columns, *table.rows, strict=True):
        lines = list(map(text, cells))
        widths = list(map(len, lines))
        if not ((whole := "".join(lines)).isascii() and whole.isprintable()):
            lines = list(map(escape_terminal, lines))
            widths = list(map(display_width, lines))
        widest = min(max(widths), MAX_PADDING)
        pad = str.rjust if right else str.ljust
        columns.append([pad(s, widest + len(s) - w) for s, w in zip(lines, widths, strict=True)])
    return columns


def display_width(words: str) -> int:
    if words.isascii():
        return len(words)
    from rich.cells import cell_len

    return cell_len(words)


def _to_text(table: Table, width: int | None) -> str:
    def wrapped(words: str) -> str:
        words = escape_terminal(words)
        if width is None or words.startswith("labbook "):  # a command must paste as one line
            return words
        return textwrap.fill(words, width, subsequent_indent=GAP, break_on_hyphens=False)

    lines = [wrapped(table.title)] if table.title else []
    for index, block in enumerate(_blocks(padded_columns(table), table.keys, width)):
        if index > 0:
            lines.append("")
        lines += [GAP.join(row).rstrip() for row in zip(*block, strict=True)]
    return "\n".join([*lines, *map(wrapped, table.notes)])


def _blocks(columns: list[list[str]], keys: int, width: int | None) -> list[list[list[str]]]:
    """Columns in groups that fit the width, each starting with the keys. No cell is cut."""
    blocks = [columns[: keys + 1]]
    for column in columns[keys + 1 :]:
        headings = GAP.join(each[0] for each in [*blocks[-1], column])
        if width is not None and display_width(headings) > width:
            blocks.append(columns[:keys])
        blocks[-1].append(column)
    return blocks
