import shutil
import subprocess

import pytest

from qphead.diagnostics.results import Table
from qphead.experiments.studies.reports.latex import as_latex

NAMES = [
    "[a]",
    "*",
    r"\input{x} ^^5c #1 ~ $_%&",
    "a--b",
    "λ = 0.1",
    "é",
    "人",
    "Жук",
    "🙂",
    "\x1b\n",
]


def test_names_stay_text_and_numbers_get_a_minus_sign():
    latex = as_latex([Table("", ("", "ng-R@20"), tuple((name, "-0.5") for name in NAMES))])
    assert latex.isascii()
    for expected in ("{[a]} & ", "a-{}-b", r"\qpheadchar{4EBA}", r"\ensuremath{-}0.5", "ng-R@20"):
        assert expected in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_name_compiles_and_a_large_table_fits_the_page(tmp_path):
    columns = ("", *["pairs mR@100"] * 9)
    large = Table("Large", columns, (("人が乗る" * 4, *["-10.1 [-11.2, +12.3] *"] * 9),) * 100)
    names = [*NAMES, *map(chr, [*range(0x420), *range(0x2010, 0x2300), 0x27E8, 0x27E9])]
    rows = tuple(
        (name, "".join(names[i : i + 4])) for i, name in enumerate(names) if i < 12 or not i % 4
    )
    (tmp_path / "tables.tex").write_text(as_latex([large, Table(NAMES[2], ("", "人"), rows)]))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{tables}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-600:]
    assert "Overfull" not in done.stdout
    assert "too large" not in done.stdout
