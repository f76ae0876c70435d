"""The --where language. It is parsed into these few node types, and never evaluated as code."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from labbook.errors import UsageError
from labbook.query.columns import Ambiguous, absent

MAX_DEPTH = 50
Verdict = bool | None
"""None when a value is missing or NaN. As in SQL, that fails a comparison and its negation."""
Values = Callable[[str], Any]

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
MISSING = ("missing", "null", "none")
TOKEN = re.compile(
    r"""\s*(?:
        (?P<text>'(?:[^']|'')*'|"(?:[^"]|"")*")
      | (?P<name>`(?:[^`]|``)*`)
      | (?P<symbol><=|>=|==|!=|<>|[=<>(),\[\]])
      | (?P<word>(?!(?i:in)\[)[^\s=<>!(),\[\]'"`&|;]+\[[^][]*\]|[^\s=<>!(),\[\]'"`&|;]+)
    )""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str

    @property
    def number(self) -> float | None:
        """Each value decides how to read a token, so `007` can match text as well as 7."""
        for kind in (int, float):
            with suppress(ValueError):
                return kind(self.text)
        return {"true": True, "false": False}.get(self.text.lower())


@dataclass
class Comparison:
    name: str
    symbol: str
    """"in", "contains", "missing", "nan", or an ordering."""
    operands: Sequence[Token] = ()

    def __post_init__(self) -> None:
        self.texts = {token.text for token in self.operands}
        self.numbers = {token.number for token in self.operands} - {None}

    def holds(self, values: Values) -> Verdict:
        value = values(self.name)
        if self.symbol == "missing":
            return value is None or value == ()
        if self.symbol == "nan":
            return bool(value != value)
        if absent(value):
            return None
        if self.symbol == "contains":
            part = self.operands[0].text.casefold()
            texts = value if isinstance(value, tuple) else [value]
            return any(part in str(text).casefold() for text in texts)
        if isinstance(value, tuple):  # a run's sweeps, tags or notes, or the names of its data
            return not self.texts.isdisjoint(value)
        operands: set[Any] = self.texts if isinstance(value, str) else self.numbers
        if self.symbol == "in":
            return value in operands
        return bool(ORDERINGS[self.symbol](value, *operands)) if operands else None

    def comparisons(self) -> Iterator[Comparison]:
        yield self


@dataclass
class Not:
    part: Condition

    def holds(self, values: Values) -> Verdict:
        verdict = self.part.holds(values)
        return None if verdict is None else not verdict

    def comparisons(self) -> Iterator[Comparison]:
        return self.part.comparisons()


@dataclass
class Junction:
    decisive: bool
    """The verdict of one part that settles the whole: True for `or`, False for `and`."""
    parts: Sequence[Condition]

    def holds(self, values: Values) -> Verdict:
        verdicts, ambiguity = [], None
        for part in self.parts:
            try:
                verdicts.append(part.holds(values))
            except Ambiguous as error:  # harmless if another part settles it: `backend = vit`
                ambiguity = error
        if self.decisive in verdicts:
            return self.decisive
        if ambiguity:
            raise ambiguity
        return None if None in verdicts else not self.decisive

    def comparisons(self) -> Iterator[Comparison]:
        return (each for part in self.parts for each in part.comparisons())


Condition = Comparison | Not | Junction


def parse(source: str) -> Condition:
    parser = _Parser(source)
    condition = parser.either(0)
    if parser.tokens:
        raise parser.expected('"and" or "or"')
    return condition


class _Parser:
    """Recursive descent: `or` binds loosest, then `and`, then `not`."""

    def __init__(self, source: str) -> None:
        self.tokens = list(_tokens(source.strip()))[::-1]

    def either(self, depth: int) -> Condition:
        parts = [self.both(depth)]
        while self.accept("or"):
            parts.append(self.both(depth))
        return Junction(True, parts) if parts[1:] else parts[0]

    def both(self, depth: int) -> Condition:
        parts = [self.single(depth)]
        while self.accept("and"):
            parts.append(self.single(depth))
        return Junction(False, parts) if parts[1:] else parts[0]

    def single(self, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            raise UsageError(f"--where is nested more than {MAX_DEPTH} deep. Simplify it.")
        if self.accept("not"):
            return Not(self.single(depth + 1))
        if self.accept("("):
            inside = self.either(depth + 1)
            self.require(")")
            return inside
        first = self.operand("a column")
        if first.kind == "word" and first.number is not None:
            return self.range(first)
        return self.comparison(first.text)

    def range(self, bound: Token) -> Condition:
        """`0 < wd`, or `0 < wd <= 0.1`."""
        symbol = self.require(*ORDERINGS)
        name = self.operand("a column").text
        parts = [Comparison(name, MIRRORED[symbol], [bound])]
        if second := self.accept(*ORDERINGS):
            parts.append(Comparison(name, second, [self.operand("a value")]))
        return Junction(False, parts)

    def comparison(self, name: str) -> Condition:
        if symbol := self.accept(*ORDERINGS):
            return Comparison(name, symbol, [self.operand("a value")])
        if symbol := self.accept("=", "==", "!=", "<>"):
            negated, test = symbol in ("!=", "<>"), _one_of(name, [self.operand("a value")])
        elif self.accept("is"):
            negated = bool(self.accept("not"))
            test = Comparison(name, "nan" if self.require(*MISSING, "nan") == "nan" else "missing")
        else:
            negated = bool(self.accept("not"))
            if self.accept("contains"):
                test = Comparison(name, "contains", [self.operand("a text")])
            elif self.accept("in"):
                test = _one_of(name, self.operands())
            else:
                raise self.expected(f'a comparison after "{name}"')
        return Not(test) if negated else test

    def operands(self) -> list[Token]:
        closing = ")" if self.require("(", "[") == "(" else "]"
        found = [self.operand("a value")]
        while self.accept(","):
            found.append(self.operand("a value"))
        self.require(closing)
        return found

    def operand(self, what: str) -> Token:
        if not self.tokens or self.tokens[-1].kind == "symbol":
            raise self.expected(what)
        return self.tokens.pop()

    def accept(self, *words: str) -> str | None:
        unquoted = self.tokens and self.tokens[-1].kind in ("symbol", "word")
        found = unquoted and self.tokens[-1].text.lower() in words
        return self.tokens.pop().text.lower() if found else None

    def require(self, *words: str) -> str:
        if found := self.accept(*words):
            return found
        raise self.expected(" or ".join(f'"{word}"' for word in words))

    def expected(self, what: str) -> UsageError:
        found = f'"{self.tokens[-1].text[:40]}"' if self.tokens else "the end"
        return _unreadable(f"expected {what}, but found {found}")


def _one_of(name: str, operands: list[Token]) -> Comparison:
    if any(token.kind == "word" and token.text.lower() == "nan" for token in operands):
        raise UsageError(f'Nothing equals NaN. Write --where "{name} is nan".')
    return Comparison(name, "in", operands)


def _tokens(source: str) -> Iterator[Token]:
    position = 0
    while position < len(source):
        if not (found := TOKEN.match(source, position)):
            raise _unreadable(f"it makes no sense from {source[position:].strip()[:40]} on")
        kind, text, position = str(found.lastgroup), found[0].strip(), found.end()
        if kind in ("text", "name"):
            text = text[1:-1].replace(text[0] * 2, text[0])
        yield Token(kind, text)


def _unreadable(why: str) -> UsageError:
    return UsageError(
        f'Can\'t read --where: {why}. Write it like "wd > 0 and layer in (9, 10)", in quotes.'
    )
