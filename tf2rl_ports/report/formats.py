"""A table as plain text, as CSV, and as Markdown and LaTeX to paste into a paper or a README."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pylatexenc.latexencode import unicode_to_latex

from tf2rl_ports.run.console import aligned
from tf2rl_ports.run.spreadsheets import csv_text

LATEX_OPENING = r"% Needs \usepackage{booktabs,graphicx}."
SCORE_COLUMNS = ("Scored at", "Seeds", "Mean", "95% interval", "Range", "IQM", "Human-normalised")
FIGURE_COLUMNS = {
    *(*SCORE_COLUMNS, "Up to step", "p", "Adjusted p", "Difference", "Chance higher"),
    *("Curve mean", "Last bin", "Bins in band", "Score", "Frames", "Agent steps"),
    *("Seed", "Reached", "Episodes", "Seconds"),
}
"""They are aligned to the right."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def text(self) -> str:
        return aligned([self.header, *self.rows], indent=2) if self.rows else ""

    def csv(self) -> str:
        return csv_text(map(_csv_cell, row) for row in [self.header, *self.rows])


def markdown(tables: Mapping[str, Table]) -> str:
    """Each table under its caption."""
    blocks = []
    for caption, table in tables.items():
        rule = "|" + "".join("---:|" if name in FIGURE_COLUMNS else "---|" for name in table.header)
        header, *rows = (f"| {' | '.join(map(_markdown_text, row))} |" for row in [table.header, *table.rows])
        blocks += [f"**{_markdown_text(caption)}**", "\n".join([header, rule, *rows])]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Mapping[str, Table]) -> str:
    """Floats for `\\input`. One that is wider than the text is shrunk to fit."""
    lines = [LATEX_OPENING]
    for caption, table in tables.items():
        columns = "".join("r" if name in FIGURE_COLUMNS else "l" for name in table.header)
        header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in [table.header, *table.rows])
        lines += [
            *(r"\begin{table}[ht]", r"\centering", rf"\caption{{{_latex_text(caption)}}}"),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows),
            *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
        ]
    return "\n".join(lines)


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, float):
        return f"{cell:.6g}" if math.isfinite(cell) else ""
    # A spreadsheet would run such text as a formula.
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _markdown_text(cell: Any) -> str:
    return re.sub(r"[\\|*`<$\[~&]|\b_|_\b", r"\\\g<0>", " ".join(str(cell).split()))


def _latex_text(cell: Any) -> str:
    text = " ".join(str(cell).split())
    text = unicode_to_latex(text, unknown_char_policy="unihex", unknown_char_warning=False)
    # After a row's end, a bracket or a star would be an option. Some pairs of marks would merge into another.
    text = re.sub(r"[][*]", r"{\g<0>}", text).replace("|", r"\textbar{}")
    text = re.sub(r"([-`',])(?=\1)|[!?](?=`)", r"\g<0>{}", text)
    return re.sub(r"(?<![\w}-])-(?=\d)", "$-$", text)
