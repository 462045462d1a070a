"""A report on some runs, in each of its forms: page, figures, tables, CSV files and text."""

import logging
import re
from html import escape
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from tf2rl_ports.errors import BadInput
from tf2rl_ports.report import figures, paper_tables, tables
from tf2rl_ports.report.comparison import compare
from tf2rl_ports.report.contrasts import contrasts
from tf2rl_ports.report.csv_files import csv_files
from tf2rl_ports.report.groups import Labels, group_runs
from tf2rl_ports.report.page import page
from tf2rl_ports.report.runs import Paths, find_runs, read_games
from tf2rl_ports.report.tables import Table
from tf2rl_ports.run.console import aligned

logger = logging.getLogger(__name__)

MOST_NAMES_IN_TITLE = 3
PAGES, FIGURES, TABLES = (".html", ".htm"), (".png", ".pdf", ".svg"), (".md", ".tex")
_PAGE = rb'<!doctype html>\n<html lang="en">.*<h2>Method</h2>.*<dt>Against the original</dt>'
# How a file that a report wrote begins, by its suffix. Any other is the user's.
_SIGNATURES = {
    **dict.fromkeys(PAGES, _PAGE),
    # A paper that includes one of our figures holds its mark too, beside pdfTeX's.
    **dict.fromkeys(FIGURES, rb"(?!.*/PTEX\.).*" + figures.CREATOR.encode()),
    ".md": rb"(\*\*(Final scores|Differences) on [^\n]*\n\n(\|[^\n]*\n)+\n?)*\n?\Z",
    ".tex": re.escape(paper_tables.LATEX_OPENING.encode()),
    ".csv": rb"(group,(task|baseline|measure)|series,kind),",
}


class Report:
    """Reads the run folders at or below `runs`, as they are now. A notebook shows it as its page.

    With `last_episodes`, a seed's training score is the mean of that many last episodes. `labels` renames
    groups, each named by its label, its preset or a folder. Every group is tested against `baseline`, a label,
    if that is given. `trust_wrappers` says that no wrapper of these runs changes the game.
    """

    def __init__(
        self,
        runs: Paths,
        *,
        title: str | None = None,
        last_episodes: int | None = None,
        labels: Labels | None = None,
        baseline: str | None = None,
        trust_wrappers: bool = False,
    ) -> None:
        if last_episodes is not None and last_episodes < 1:
            raise BadInput(f"--last_episodes must be at least 1, not {last_episodes}.")
        games = [game for folder in find_runs(runs) for game in read_games(folder, trust_wrappers)]
        self.groups = group_runs(games, labels)
        self.comparisons = compare(self.groups, last_episodes)
        self.contrasts = contrasts(self.comparisons, last_episodes, baseline)
        self.last_episodes = last_episodes
        names = list(dict.fromkeys(group.name for group in self.groups))
        subject = ", ".join(names) if len(names) <= MOST_NAMES_IN_TITLE else f"{len(names)} presets"
        self.title = title or f"Results of {subject}"

    def figure(self) -> Figure:
        """All learning curves in one matplotlib figure."""
        return figures.draw(self.comparisons, self.groups)

    def html(self) -> str:
        return page(self.title, self.comparisons, self.contrasts, self.groups, self.last_episodes)

    def markdown(self) -> str:
        """The final scores, and the tests among them."""
        return paper_tables.markdown(tables.paper_tables(self.comparisons, self.contrasts))

    def latex(self) -> str:
        """The same tables as `markdown`, for `\\input`."""
        return paper_tables.latex(tables.paper_tables(self.comparisons, self.contrasts))

    def write(self, out: str | PathLike[str]) -> list[Path]:
        """Writes a page with every other form beside it, or the one figure or table that `out` names.

        Returns the paths, with `out` first. A file that no report wrote is never replaced.
        """
        out = Path(out).expanduser()
        if out.suffix.lower() not in PAGES + FIGURES + TABLES:
            others = ", ".join(FIGURES + TABLES)
            raise BadInput(f"--out must end in .html, or for one file alone in {others}; {out} does not.")
        if _is_users_own(out):
            raise BadInput(f"{out} exists, and no report wrote it. Move it, or choose another --out.")
        paths, contents = [out], {}
        if out.suffix.lower() in PAGES:
            paths += map(out.with_suffix, FIGURES)
            # Under a name of their own, since report.md or report.tex may well be the user's text.
            paths += [out.with_name(f"{out.stem}-table{suffix}") for suffix in TABLES]
            for name, data in csv_files(self.comparisons, self.contrasts).items():
                contents[out.with_name(f"{out.stem}-{name}.csv")] = data
            paths += contents
        for path in list(filter(_is_users_own, paths)):
            logger.warning("%s is left alone, since no report wrote it.", path)
            paths.remove(path)
        contents = {path: contents.get(path) or self._form(path.suffix.lower()) for path in paths}
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            for path, content in contents.items():
                path.write_bytes(content)
        except OSError as error:
            raise BadInput(f"Cannot write {error.filename or out}: {error.strerror}.") from error
        return list(contents)

    def _form(self, suffix: str) -> bytes:
        if suffix in FIGURES:
            return figures.render(self.figure(), suffix[1:])
        return {".md": self.markdown, ".tex": self.latex}.get(suffix, self.html)().encode(errors="replace")

    def __str__(self) -> str:
        """The scores and notes, for a terminal."""
        blocks = []
        for one in self.comparisons:
            found = [table for table in (tables.score_table(one), tables.agreement_table(one)) if table.rows]
            if found or one.notes:
                blocks += [
                    one.title,
                    *map(_aligned, found),
                    "\n".join(f"  Note: {note}" for note in one.notes),
                ]
        for caption, table in tables.contrast_tables(self.contrasts).items():
            blocks += [caption, _aligned(table)]
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe srcdoc="{escape(self.html())}" sandbox style="{style}"></iframe>'


def _is_users_own(path: Path) -> bool:
    try:
        return not re.match(_SIGNATURES[path.suffix.lower()], path.read_bytes(), re.DOTALL)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def _aligned(table: Table) -> str:
    return aligned([table.header, *table.rows], indent=2)
