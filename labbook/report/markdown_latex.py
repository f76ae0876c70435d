"""A report as Markdown or LaTeX, with its figures as files in a folder beside it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from labbook import formats
from labbook.formats import Table, escape_markdown, escape_terminal
from labbook.plotting.files import encode
from labbook.plotting.origin import Origin, stamp
from labbook.report.document import (
    Block,
    Bullets,
    Finding,
    Folded,
    Gallery,
    Heading,
    JudgedClaim,
    Link,
    Numbers,
    Paragraph,
    Picture,
    Report,
    RunList,
    Terms,
)

FIGURE_DPI = 150


class Printer(ABC):
    """Walks a report once. `files` then holds the figures, by their paths from the document."""

    figure_form: str

    def __init__(self, stem: str) -> None:
        self.folder = re.sub(r"[^A-Za-z0-9-]+", "-", stem) + "-figures"  # safe in either language
        self.files: dict[str, bytes] = {}

    def document(self, report: Report) -> str:
        parts = [self.opening(report)]
        for section in report.sections:
            parts += [self.heading(section.title, 1), *self._blocks(section.blocks)]
        return "\n\n".join(filter(None, [*parts, self.closing()])) + "\n"

    def _blocks(self, blocks: Sequence[Block]) -> Iterator[str]:
        for block in blocks:
            yield from self._block(block)

    def _block(self, block: Block) -> list[str]:  # noqa: C901  (a case for each kind)
        match block:
            case Heading():
                return [self.heading(block.text, 2)]
            case Paragraph():
                return [self.words(block.text), *map(self.command, block.commands)]
            case Terms():
                return self._terms(block.terms)
            case Bullets():
                return [self.bullets([_unlinked(item) for item in block.items])]
            case Numbers():
                parts = [self.table(_plain(block.table))]
                return [*parts, self.command(block.command)] if block.command else parts
            case Gallery():
                return [part for picture in block.pictures for part in self._picture(picture)]
            case Folded():
                return self.folded(block.summary, list(self._blocks(block.blocks)))
            case JudgedClaim():
                return self._claim(block)
            case Finding():
                return self._finding(block)
            case RunList():
                return self.run_list([_plain(table) for table in block.tables()])

    def _terms(self, terms: Mapping[str, str]) -> list[str]:
        return [self.bullets([f"{k}: {words}" for k, words in terms.items()])] if terms else []

    def _claim(self, claim: JudgedClaim) -> list[str]:
        verdicts = "; ".join(formats.prefixed(arm.arm, arm.verdict) for arm in claim.arms)
        lines = [f"Paper: {claim.paper}"] if claim.paper else []
        evidence: list[Block] = []
        for arm in claim.arms:
            label = f", {arm.arm}" if arm.arm else ""
            if not claim.paper:
                lines.append(f"Paper{label}: {arm.paper}")
            lines.append(f"Ours{label}: {' '.join([arm.answer, *arm.ours]).strip()}")
            if arm.evidence:
                evidence.append(Folded(f"Evidence{label}", arm.evidence))
        parts = [self.heading(f"{claim.text} ({verdicts})", 3), self.bullets(lines)]
        return [*parts, *self._terms(claim.terms), *self._blocks(evidence)]

    def _finding(self, finding: Finding) -> list[str]:
        parts = [self.heading(finding.title, 2), *map(self.words, finding.about)]
        if finding.sizes:
            sizes = [
                formats.prefixed(s.label, f"{s.value}. {s.detail}".strip()) for s in finding.sizes
            ]
            parts += [self.words(finding.measure), self.bullets(sizes)]
        parts += [self.words(finding.caveat), *self._terms(finding.terms)]
        return parts + self._picture(finding.picture) if finding.picture else parts

    def _picture(self, picture: Picture) -> list[str]:
        name = f"{self.folder}/figure-{len(self.files) + 1}.{self.figure_form}"
        runs = list(dict.fromkeys(picture.behind.runs))
        figure = stamp(picture.draw(), Origin(picture.command, runs))
        self.files[name] = encode(figure, self.figure_form, FIGURE_DPI)
        caption = f"{picture.caption} From {formats.counted(len(runs), 'run')}."
        return [self.image(name), self.words(caption), self.command(picture.command)]

    @abstractmethod
    def opening(self, report: Report) -> str: ...
    @abstractmethod
    def closing(self) -> str: ...
    @abstractmethod
    def heading(self, text: str, level: int) -> str: ...
    @abstractmethod
    def words(self, text: str) -> str: ...
    @abstractmethod
    def command(self, line: str) -> str: ...
    @abstractmethod
    def bullets(self, items: Sequence[str]) -> str: ...
    @abstractmethod
    def table(self, table: Table) -> str: ...
    @abstractmethod
    def image(self, name: str) -> str: ...
    @abstractmethod
    def folded(self, summary: str, parts: list[str]) -> list[str]: ...
    @abstractmethod
    def run_list(self, tables: Sequence[Table]) -> list[str]: ...


def _unlinked(link: Link) -> str:
    return f"{link.text} ({link.small})" if link.small else link.text


def _plain(table: Table) -> Table:
    rows = [[_unlinked(c) if isinstance(c, Link) else c for c in row] for row in table.rows]
    return replace(table, rows=rows)


class Markdown(Printer):
    """GitHub's dialect."""

    figure_form = "png"

    def opening(self, report: Report) -> str:
        return f"{self.heading(report.title, 0)}\n\n{self.words(report.subtitle)}"

    def closing(self) -> str:
        return ""

    def heading(self, text: str, level: int) -> str:
        return f"{'#' * (level + 1)} {self.words(text)}"

    def words(self, text: str) -> str:
        return escape_markdown(text)

    def command(self, line: str) -> str:
        return f"```sh\n{escape_terminal(line)}\n```"  # one line, which starts with "labbook"

    def bullets(self, items: Sequence[str]) -> str:
        return "\n".join(f"- {self.words(item)}" for item in items)

    def table(self, table: Table) -> str:
        return formats.render(table, "markdown")

    def image(self, name: str) -> str:
        return f"![figure]({name})"

    def folded(self, summary: str, parts: list[str]) -> list[str]:
        return ["<details><summary>", self.words(summary), "</summary>", *parts, "</details>"]

    def run_list(self, tables: Sequence[Table]) -> list[str]:
        return [self.table(table) for table in tables]


_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[margin=2cm]{geometry}
\usepackage{amssymb,booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setcounter{secnumdepth}{0}
\newcommand{\fit}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
\raggedright"""
_SYMBOLS = {"▲": "blacktriangle", "▼": "blacktriangledown", "◆": "blacklozenge"}
_SYMBOLS |= {"λ": "lambda", "σ": "sigma", "≤": "leq", "≥": "geq", "→": "to"}
_MATH = str.maketrans({symbol: f"$\\{name}$" for symbol, name in _SYMBOLS.items()})
PAGE_ROWS = 40


class Latex(Printer):
    """A whole article, in which each table is a booktabs tabular that can be lifted out."""

    figure_form = "pdf"

    def opening(self, report: Report) -> str:
        title = rf"{{\LARGE\bfseries {self.words(report.title)}\par}}"
        return f"{_PREAMBLE}\n{title}\n{self.words(report.subtitle)}"

    def closing(self) -> str:
        return r"\end{document}"

    def heading(self, text: str, level: int) -> str:
        return rf"\{'sub' * (level - 1)}section{{{self.words(text)}}}"

    def words(self, text: str) -> str:
        return formats.escape_latex(text).translate(_MATH)

    def command(self, line: str) -> str:
        literal = self.words(line).replace("-", "-{}").replace("'", r"\textquotesingle{}")
        return rf"{{\footnotesize\ttfamily {literal}\par}}"

    def bullets(self, items: Sequence[str]) -> str:
        lines = [rf"\item {self.words(item)}" for item in items]
        return "\n".join([r"\begin{itemize}", *lines, r"\end{itemize}"])

    def table(self, table: Table) -> str:
        """In pieces that fit a page, since a scaled box can't break."""
        parts = [rf"\textbf{{{self.words(table.title)}}}\nopagebreak"] if table.title else []
        for start in range(0, len(table.rows), PAGE_ROWS):
            piece = Table(table.columns, table.rows[start : start + PAGE_ROWS])
            parts.append(rf"\fit{{\small{formats.render(piece, 'latex').translate(_MATH)}}}")
        parts += [rf"{{\footnotesize {self.words(note)}\par}}" for note in table.notes]
        return "\n\n".join(parts)

    def image(self, name: str) -> str:
        return rf"\fit{{\includegraphics[scale=0.8]{{{name}}}}}\nopagebreak"

    def folded(self, summary: str, parts: list[str]) -> list[str]:
        return [rf"\textit{{{self.words(summary)}}}\nopagebreak", *parts]

    def run_list(self, tables: Sequence[Table]) -> list[str]:
        """Dozens of columns fit no page."""
        kinds = formats.join_words([table.title for table in tables], 8)
        return [self.words(f"{kinds}. The HTML report lists them, as does `labbook ls`.")]
