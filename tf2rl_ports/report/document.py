"""A report on some runs, in each of its forms: page, figures, tables, CSV files and text."""

import base64
import re
from html import escape
from os import PathLike
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from tf2rl_ports.errors import BadInput, logger, require_whole
from tf2rl_ports.report import figures, stats, tables
from tf2rl_ports.report.comparison import Comparison, compare, contrasts
from tf2rl_ports.report.groups import Labels, group_runs
from tf2rl_ports.report.runs import read_games
from tf2rl_ports.run.files import drafted
from tf2rl_ports.run.folder import Paths, find_runs

MOST_NAMES_IN_TITLE = 3
PAGES, FIGURES, TABLES = (".html", ".htm"), (".png", ".pdf", ".svg"), (".md", ".tex")
_LOADER = jinja2.PackageLoader("tf2rl_ports.report", "page_files")
_TEMPLATES = jinja2.Environment(
    loader=_LOADER, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_PAGE = rb'<!doctype html>\n<html lang="en">.*<h2>Method</h2>.*<dt>Against the original</dt>'
# How a file that a report wrote begins, by its suffix. Any other is the user's.
_SIGNATURES = {
    **dict.fromkeys(PAGES, _PAGE),
    # A paper that includes one of our figures holds its mark too, beside pdfTeX's.
    **dict.fromkeys(FIGURES, rb"(?!.*/PTEX\.).*" + figures.CREATOR.encode()),
    ".md": rb"(\*\*(Final scores|Differences) on [^\n]*\n\n(\|[^\n]*\n)+\n?)*\n?\Z",
    ".tex": re.escape(tables.LATEX_OPENING.encode()),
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
        require_whole(1, last_episodes=last_episodes)
        games = [game for folder in find_runs(runs) for game in read_games(folder, trust_wrappers)]
        self.groups = group_runs(games, labels or {})
        self.comparisons = compare(self.groups, last_episodes)
        self.contrasts = contrasts(self.comparisons, baseline)
        self.last_episodes = last_episodes
        names = list(dict.fromkeys(group.name for group in self.groups))
        subject = ", ".join(names) if len(names) <= MOST_NAMES_IN_TITLE else f"{len(names)} presets"
        self.title = title or f"Results of {subject}"

    def figure(self) -> Figure:
        """All learning curves in one matplotlib figure."""
        return figures.draw(self.comparisons, self.groups)

    def html(self) -> str:
        """One page, with no script and nothing to fetch. The template escapes all text."""

        def image(comparison: Comparison) -> str:
            figure = figures.draw([comparison], self.groups, titled=False)
            return base64.b64encode(figures.render(figure, "svg")).decode()

        template = _TEMPLATES.get_template("page.html")
        return template.render(vars(self), image=image, tables=tables, stats=stats)

    def markdown(self) -> str:
        """The final scores, and the tests among them."""
        return tables.markdown(tables.paper_tables(self.comparisons, self.contrasts))

    def latex(self) -> str:
        """The same tables as `markdown`, for `\\input`."""
        return tables.latex(tables.paper_tables(self.comparisons, self.contrasts))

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
        forms = {out: self._form(out.suffix.lower())}
        if out.suffix.lower() in PAGES:
            figure = self.figure()
            forms |= {out.with_suffix(suffix): figures.render(figure, suffix[1:]) for suffix in FIGURES}
            # Under a name of their own, since report.md or report.tex may well be the user's text.
            forms |= {out.with_name(f"{out.stem}-table{suffix}"): self._form(suffix) for suffix in TABLES}
            for name, table in tables.csv_tables(self.comparisons, self.contrasts).items():
                forms[out.with_name(f"{out.stem}-{name}.csv")] = table.csv().encode(errors="replace")
        for path in list(filter(_is_users_own, forms)):
            logger.warning("%s is left alone, since no report wrote it.", path)
            del forms[path]
        for path, content in forms.items():
            with drafted(path.resolve()) as draft:  # A link stays a link.
                draft.write_bytes(content)
        return list(forms)

    def _form(self, suffix: str) -> bytes:
        if suffix in FIGURES:
            return figures.render(self.figure(), suffix[1:])
        return {".md": self.markdown, ".tex": self.latex}.get(suffix, self.html)().encode(errors="replace")

    def __str__(self) -> str:
        """The scores and notes, for a terminal."""
        blocks = []
        for one in self.comparisons:
            if one.scores or one.notes:
                found = [tables.score_table(one.scores).text(), tables.agreement_table(one).text()]
                blocks += [one.title, *found, "\n".join(f"  Note: {note}" for note in one.notes)]
        for caption, table in tables.contrast_tables(self.contrasts).items():
            blocks += [caption, table.text()]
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
