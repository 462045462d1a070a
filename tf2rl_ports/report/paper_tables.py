"""Tables as Markdown and as LaTeX, to paste into a paper or a README."""

import re
from collections.abc import Mapping, Sequence

from pylatexenc.latexencode import unicode_to_latex

from tf2rl_ports.report.tables import FIGURE_COLUMNS, Cell, Table

LATEX_OPENING = r"% Needs \usepackage{booktabs,graphicx}."


def markdown(tables: Mapping[str, Table]) -> str:
    """Each table under its caption."""
    blocks = []
    for caption, table in tables.items():
        rule = "|" + "".join("---:|" if name in FIGURE_COLUMNS else "---|" for name in table.header)
        rows = [_markdown_row(table.header), rule, *map(_markdown_row, table.rows)]
        blocks += [f"**{_markdown_text(caption)}**", "\n".join(rows)]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Mapping[str, Table]) -> str:
    """Floats for `\\input`. One that is wider than the text is shrunk to fit."""
    lines = [LATEX_OPENING]
    for caption, table in tables.items():
        columns = "".join("r" if name in FIGURE_COLUMNS else "l" for name in table.header)
        lines += [
            *(r"\begin{table}[ht]", r"\centering", rf"\caption{{{_latex_text(caption)}}}"),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", _latex_row(table.header), r"\midrule"),
            *map(_latex_row, table.rows),
            *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
        ]
    return "\n".join(lines)


def _markdown_row(cells: Sequence[Cell]) -> str:
    return "| " + " | ".join(map(_markdown_text, cells)) + " |"


def _markdown_text(cell: Cell) -> str:
    return re.sub(r"[\\|*`<$\[~&]|\b_|_\b", r"\\\g<0>", " ".join(str(cell).split()))


def _latex_row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_latex_text, cells)) + r" \\"


def _latex_text(cell: Cell) -> str:
    text = " ".join(str(cell).split())
    text = unicode_to_latex(text, unknown_char_policy="unihex", unknown_char_warning=False)
    # After a row's end, a bracket or a star would be an option. Some pairs of marks would merge into another.
    text = re.sub(r"[][*]", r"{\g<0>}", text).replace("|", r"\textbar{}")
    text = re.sub(r"([-`',])(?=\1)|[!?](?=`)", r"\g<0>{}", text)
    return re.sub(r"(?<![\w}-])-(?=\d)", "$-$", text)
