"""Turns a column's cells into values. Where a cell could mean two things, it asks."""

from __future__ import annotations

import math
import re
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from labbook import logged
from labbook.exchange.sheets import CellValue, Sheet, lines

MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "-", "--", "–", "—"}
_NO_RESULT = MISSING | {"none"}
"""As a parameter, "none" is a choice like any other."""
SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "avg"}
_TRUTH = {"true": True, "false": False}
_MARK_NAMES = {".": "point", ",": "comma"}
_OTHER_MARK = {".": ",", ",": "."}
_TO_ASCII = str.maketrans("−－．０１２３４５６７８９", "--.0123456789")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_LABEL = re.compile(r"0[0-9]+([eE][0-9]+)?|[0-9]+[eE](30[89]|3[1-9][0-9]|[4-9][0-9]{2}|[0-9]{4,})")
"""Would lose something as a number: leading zeros, or all of it by overflow."""
_WRAPPED = re.compile(
    r"(?:tensor|array|tf\.Tensor|(?:np|numpy)\.\w+)\(\[?([-+.\w]+)\]?(?:, ?[a-z_]+=.*)?\)", re.I
)
"""A number that was printed without `.item()`."""
_PLAIN = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,30})?(e-[0-9]{1,2})?|")
"""A number as programs write it, or an empty cell."""
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?[0-9])(?:[1-9][0-9]{{0,2}}(?:[{other} '’][0-9]{{3}})+|[0-9]{{0,400}})"
        rf"(?:\{mark}[0-9]*)?(?:[eE][+-]?[0-9]{{1,4}})?(?: ?%)?"
    )
    for mark, other in _OTHER_MARK.items()
}


def _tidy(cell: str) -> str:
    text = " ".join(cell.split()).translate(_TO_ASCII)
    wrapped = _WRAPPED.fullmatch(text)
    return wrapped[1] if wrapped else text


def _readings(cell: str) -> dict[str, float]:
    """The number that a cell spells under each decimal mark: "1,234" has two, "0,5" one."""
    text = _tidy(cell)
    if _NOT_FINITE.fullmatch(spelt := text.replace("∞", "inf")):
        return dict.fromkeys(_NUMBER, float(spelt))
    found: dict[str, float] = {}
    for mark, pattern in _NUMBER.items():
        if pattern.fullmatch(text):
            digits = re.sub(f"[{_OTHER_MARK[mark]} '’%]", "", text).replace(mark, ".")
            if text.endswith("%"):
                found[mark] = float(Decimal(digits).scaleb(-2))
            else:
                found[mark] = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    return found


@dataclass
class Reader:
    """Reads the columns of one sheet, which has one decimal mark throughout."""

    sheet: Sheet
    mark: str | None = None
    """As the user stated it."""
    evidence: tuple[str, int] | None = None
    """The mark of the first number that can be read in only one way, and its line."""

    def find_mark(self, columns: Iterable[int]) -> None:
        for index in columns:
            for line, cell in self.sheet.column(index):
                is_telling = isinstance(cell, str) and cell and not cell.isdigit()
                if is_telling and len(found := _readings(str(cell))) == 1:
                    self.evidence = next(iter(found)), line
                    return

    def _plain(self, index: int) -> list[float | None] | None:
        """A column that holds only plain numbers, as long logs do. It needs none of the checks."""
        if (self.mark or (self.evidence[0] if self.evidence else ".")) != ".":
            return None
        column = [cells[index] for _, cells in self.sheet.rows]
        if all(type(cell) is float or _PLAIN.fullmatch(str(cell)) for cell in column):
            return [None if cell == "" else float(cell) for cell in column]
        return None

    def results(self, index: int) -> list[float | None]:
        """A metric's values: numbers, NaN and the infinities, or None where it is missing."""
        if (plain := self._plain(index)) is not None:
            return plain
        cells = self._distinct(index)
        self._check_percent(index, cells)
        values = {key: self.result(line, index, key[1]) for key, line in cells.items()}
        return [values[type(cell), cell] for _, cell in self.sheet.column(index)]

    def result(self, line: int, index: int, cell: CellValue) -> float | None:
        if isinstance(cell, str) and cell.strip().lower() in _NO_RESULT:
            return None
        if (number := self.number(line, index, cell, is_result=True)) is None:
            cause = f"{_shown(cell)} is not a number. Correct it, or empty the cell."
            raise self.sheet.fault(line, index, cause)
        return float(number)

    def labels(self, index: int) -> list[str | None]:
        """A column as text, or None where a cell is empty."""
        return [_label(cell) or None for _, cell in self.sheet.column(index)]

    def names(self, index: int) -> list[str | None]:
        """As `labels`, but refusing two spellings of one name."""
        self._check_case(
            index, {_label(key[1]): line for key, line in self._distinct(index).items()}
        )
        return self.labels(index)

    def settings(self, index: int) -> list[Any]:
        """A parameter's values, typed by the whole column, or None where a cell is empty."""
        if (plain := self._plain(index)) is not None:
            typed = _one_type({value: value for value in plain if value is not None})
            return [typed.get(value) for value in plain]
        cells = {key: line for key, line in self._distinct(index).items() if _label(key[1])}
        if any(_LABEL.fullmatch(_label(cell)) for _, cell in cells):
            return self.labels(index)
        numeric = {key: line for key, line in cells.items() if _is_number(key[1])}
        words = {_label(key[1]): line for key, line in cells.items() if key not in numeric}
        if len(numeric) < sum(bool(re.search("[0-9]", word)) for word in words):
            return self.names(index)  # hashes, of which some happen to be all digits
        numbers = {key: self.number(line, index, key[1]) for key, line in numeric.items()}
        values: dict[tuple[type, CellValue], Any] = _one_type(numbers)
        if numbers:
            self._check_percent(index, numeric)
            words = {word: line for word, line in words.items() if word.lower() not in MISSING}
            self._check_words(index, words)
        self._check_case(index, words)
        for key in cells.keys() - numeric.keys():
            if (word := _label(key[1])) in words:
                values[key] = _TRUTH.get(word.lower(), word)
        return [values.get((type(cell), cell)) for _, cell in self.sheet.column(index)]

    def _distinct(self, index: int) -> dict[tuple[type, CellValue], int]:
        """The first line of each different cell. The type is in the key since True equals 1."""
        found: dict[tuple[type, CellValue], int] = {}
        for line, cell in self.sheet.column(index):
            found.setdefault((type(cell), cell), line)
        return found

    def number(
        self, line: int, index: int, cell: CellValue, is_result: bool = False
    ) -> float | None:
        """The number in a cell, or None if it holds something else."""
        if not isinstance(cell, str):
            return None if isinstance(cell, bool) else cell
        found = _readings(cell)
        if not found:
            return None
        mark = self.mark or (self.evidence[0] if self.evidence else ".")
        way_out = "" if is_result else f", or if it is a label add {self._as_label(index)}"
        if mark not in found:
            source = f"line {self.evidence[1]} has" if self.evidence else "--decimal asks for"
            cause = (
                f"{_shown(cell)} has a decimal {_MARK_NAMES[_OTHER_MARK[mark]]}, but {source} a "
                f"{_MARK_NAMES[mark]}. Use one mark throughout{way_out}."
            )
            raise self.sheet.fault(line, index, cause)
        if not self.mark and mark not in cell and _OTHER_MARK[mark] in cell and len(found) == 2:
            cause = (
                f"{_shown(cell)} could be {found[',']} or {found['.']}. Say which is the decimal "
                f"mark, with --decimal comma or --decimal point{way_out}."
            )
            raise self.sheet.fault(line, index, cause)
        if abs(found[mark]) > sys.float_info.max and re.search("[0-9]", cell):
            raise self.sheet.fault(line, index, f"{_shown(cell)} is too large for a number.")
        return found[mark]

    def _as_label(self, index: int) -> str:
        return f'--labels "{self.sheet.header[index]}"'

    def _check_percent(self, index: int, cells: dict[tuple[type, CellValue], int]) -> None:
        """93.5% is the fraction 0.935, so a bare 93.5 beside it is unclear."""
        spelt = [(str(cell), line) for (_, cell), line in cells.items()]
        if any("%" in text and _is_number(text) for text, _ in spelt):
            for text, line in spelt:
                if "%" not in text and re.search("[1-9]", text):
                    cause = f"{_shown(text)} lacks the % sign that others have. Use one form."
                    raise self.sheet.fault(line, index, cause)
            self.sheet.notes.append(f'"{self.sheet.header[index]}": percentages became fractions.')

    def _check_words(self, index: int, words: dict[str, int]) -> None:
        """Among numbers, "full" is a setting, but "O.1" is a slip and "Total" is no run."""
        for word, line in words.items():
            if word.lower() in SUMMARIES:
                fix = "If this row sums up the others, delete it"
            elif re.search("[0-9#]", word):
                fix = "Correct it"
            else:
                continue
            cause = (
                f"{_shown(word)} is not a number, unlike others in its column. {fix}, "
                f"or keep the column as text with {self._as_label(index)}."
            )
            raise self.sheet.fault(line, index, cause)
        if words:
            self.sheet.notes.append(
                f'"{self.sheet.header[index]}" holds words among its numbers, such as '
                f"{_shown(next(iter(words)))} ({lines(list(words.values()))})."
            )

    def _check_case(self, index: int, words: dict[str, int]) -> None:
        """Kept apart, "Adam" and "adam" would be two levels of a factor."""
        first: dict[str, str] = {}
        for word, line in words.items():
            other = first.setdefault(unicodedata.normalize("NFKC", word).casefold(), word)
            if other != word and word.lower() not in _TRUTH:
                cause = (
                    f"{_shown(word)} is spelt {_shown(other)} on line {words[other]}. "
                    f"Use one spelling, or keep them apart with {self._as_label(index)}."
                )
                raise self.sheet.fault(line, index, cause)


def _is_number(cell: CellValue) -> bool:
    return bool(_readings(cell)) if isinstance(cell, str) else not isinstance(cell, bool)


def _label(cell: CellValue) -> str:
    return unicodedata.normalize("NFC", str(cell).strip())  # macOS writes "é" as two characters


def _shown(cell: CellValue) -> str:
    text = " ".join(str(cell).split())
    return f'"{text[:40]}..."' if len(text) > 40 else f'"{text}"'


def moment(text: str | None) -> float | None:
    """An ISO time in seconds since 1970. Times only order runs, so other forms are passed over."""
    try:
        return datetime.fromisoformat(text or "").timestamp()
    except (ValueError, OverflowError, OSError):
        return None


def whole(value: Any) -> Any:
    """8.0 as 8: files differ in whether they write the point, and spreadsheets can't tell."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _one_type(numbers: dict[Any, Any]) -> dict[Any, Any]:
    """Whole numbers as integers, unless their column holds fractions too."""
    values = [whole(value) for value in numbers.values()]
    levels = set(values)
    for index, value in enumerate(values if len(levels) < 1000 else ()):
        # 0.001 and 0.0010000000474974513 are one level, of which some runs logged a float32.
        if isinstance(value, float) and (short := logged.without_float32_noise(value)) in levels:
            values[index] = short
    if any(isinstance(value, float) and math.isfinite(value) for value in values):
        values = [float(value) if abs(value) < 2**53 else value for value in values]
    return dict(zip(numbers, values, strict=True))
