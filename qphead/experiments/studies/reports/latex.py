"""Tables as LaTeX, with any text escaped, and cut to fit a page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pylatexenc.latexencode import unicode_to_latex

from qphead.diagnostics.results import Table, printable

# What an article's page holds in \footnotesize, or with slight shrinking.
_CHARACTERS, _ROWS = 125, 45
_PREFACE = r"""% Needs \usepackage{booktabs,graphicx}, and with pdfLaTeX \usepackage[T1]{fontenc}.
% Other scripts need XeLaTeX or LuaLaTeX, and a font that has them. pdfLaTeX prints their codes.
\providecommand{\qpheadchar}[1]{\ifdefined\Umathchar\symbol{"#1}\else\texttt{U+#1}\fi}
"""
# What LaTeX sets with no further package: Latin, plain Greek, and common signs.
_SET = re.compile(r"[ -ňŊ-žΑ-Ωα-ω–—‘’“”…€←→−√∞≈≠≤≥⟨⟩]")


def as_latex(tables: Iterable[Table]) -> str:
    """Return table environments with booktabs rules. A wide or long table is cut into several."""
    parts = (part for table in tables for part in table.parts(_CHARACTERS))
    return "\n".join([_PREFACE, *(line for part in parts for line in _environments(part))])


def _environments(table: Table) -> Iterator[str]:
    for start in range(0, len(table.rows), _ROWS):
        yield from (r"\begin{table}[!htbp]", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}")
        yield rf"\caption{{{_escaped(table.title)}}}"
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}"
        yield from (r"\toprule", _line(table.columns), r"\midrule")
        yield from map(_line, table.rows[start : start + _ROWS])
        yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table}", "")


def _line(cells: Sequence[str]) -> str:
    signed = (re.sub(r"(?<![\w-])-(?=\d)", "\N{MINUS SIGN}", cell) for cell in cells[1:])
    # Without the braces, a leading [ or * would be an argument of the \\ before it.
    return " & ".join([f"{{{_escaped(cells[0])}}}", *map(_escaped, signed)]) + r" \\"


def _escaped(text: str) -> str:
    latex = "".join(map(_character, printable(text)))
    return re.sub(r"([-,`'!?])(?=[-,`'])", r"\1{}", latex)  # Such pairs would fuse into one sign.


def _character(character: str) -> str:
    if _SET.match(character):
        latex = unicode_to_latex(character, unknown_char_warning=False)
        if latex.isascii():
            return latex
    return rf"\qpheadchar{{{ord(character):04X}}}"
