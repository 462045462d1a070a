"""The report's numbers as tables, and a table as text, CSV, Markdown or LaTeX."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pylatexenc.latexencode import unicode_to_latex

from tf2rl_ports.config.text_files import csv_text
from tf2rl_ports.report import stats
from tf2rl_ports.report.comparison import Comparison
from tf2rl_ports.report.groups import Group, differences, split_by
from tf2rl_ports.report.measures import SAME_BUDGET, Contrast, Curve, Score
from tf2rl_ports.report.references import Published, human_normalised
from tf2rl_ports.report.runs import BEST, TRAIN
from tf2rl_ports.run.console import aligned

LATEX_OPENING = r"% Needs \usepackage{booktabs,graphicx}."
SCORE_COLUMNS = ("Scored at", "Seeds", "Mean", "95% interval", "Range", "IQM", "Human-normalised")
FIGURE_COLUMNS = {
    *(*SCORE_COLUMNS, "Up to step", "p", "Adjusted p", "Difference", "Chance higher"),
    *("Curve mean", "Last bin", "Bins in band", "Score", "Frames", "Agent steps"),
    *("Seed", "Reached", "Episodes", "Seconds"),
}
"""They are aligned to the right."""
NOTHING = "\N{EN DASH}"
_CSV_HEADERS = {
    "scores": "group,task,measure,unit,at,seeds,mean,mean_low,mean_high,iqm,iqm_low,iqm_high,"
    "human_normalised,per_seed,interval",
    "curves": "series,kind,task,measure,unit,at,seeds,mean,low,high",
    "original": "group,measure,agent_steps,seeds,original_seeds,curve_mean,original_curve_mean,p,"
    "last_bin,original_last_bin,bins,bins_in_band",
    "tests": "group,baseline,task,measure,unit,at,seeds,baseline_seeds,difference,difference_low,difference_high,"
    "chance_higher,p,adjusted_p,interval",
}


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


def score_table(scores: Sequence[Score], each_seed: bool = True) -> Table:
    rows = []
    for score in scores:
        seeds = "; ".join(map(_number, score.per_seed)) if each_seed else NOTHING
        rows.append([score.group.label, score.title, *_score_cells(score), seeds])
    return _without_empty_columns(["Runs", "Measure", *SCORE_COLUMNS, "Each seed"], rows)


def headline_table(comparisons: Sequence[Comparison]) -> Table:
    """Every group's training return."""
    scores = [score for comparison in comparisons for score in comparison.scores if score.measure == TRAIN]
    rows = [[score.group.label, str(score.group.protocol), *_score_cells(score)] for score in scores]
    return _without_empty_columns(["Final training return of", "On", *SCORE_COLUMNS], rows)


def paper_tables(comparisons: Sequence[Comparison], contrasts: Sequence[Contrast]) -> dict[str, Table]:
    """By caption: for each protocol, the last policy's scores, and the tests among them."""
    scores = [score for comparison in comparisons for score in comparison.scores if score.measure != BEST]
    found = {}
    for alike in split_by(scores, lambda score: score.group.protocol):
        ordered = [score for same in split_by(alike, lambda score: score.title) for score in same]
        found[f"Final scores on {alike[0].group.protocol}"] = score_table(ordered, each_seed=False)
    return found | contrast_tables(contrasts)


def contrast_tables(contrasts: Sequence[Contrast]) -> dict[str, Table]:
    """By caption: one for each protocol."""
    header = ["Runs", "Against", "Measure", "Scored at", "Seeds", "Difference", "95% interval", "Range"]
    header += ["Chance higher", "p", "Adjusted p"]
    found = {}
    for alike in split_by(contrasts, lambda one: one.group.protocol):
        rows = list(map(_contrast_cells, alike))
        found[f"Differences on {alike[0].group.protocol}"] = _without_empty_columns(header, rows)
    return found


def agreement_table(comparison: Comparison) -> Table:
    """Each group, and below those of one measure and length, the original over the same bins."""
    header = ["Runs", "Measure", "Up to step", "Seeds", "Curve mean", "Last bin", "Bins in band", "p"]
    rows = []
    for alike in split_by(comparison.agreements, lambda found: (found.measure, found.at.tobytes())):
        extent, original_means = [alike[0].measure, f"{alike[0].at[-1]:,.0f}"], alike[0].per_seed[1]
        for found in alike:
            inside = f"{found.bins_inside} of {found.at.size}" if original_means.size > 1 else NOTHING
            side = _side(found.per_seed[0], found.curve)
            rows.append([found.group.label, *extent, *side, inside, _number(found.p_value, ".2g")])
        rows.append(["TF1 original", *extent, *_side(original_means, alike[0].original), NOTHING, NOTHING])
    return _without_empty_columns(header, rows)


def published_tables(comparison: Comparison) -> tuple[Table, Table]:
    """The comparable scores, and the others. A drawn curve gives its last point within the runs' length."""
    reached: dict[str | None, float] = {}
    for score in comparison.scores:
        reached[score.title] = max(score.at, reached.get(score.title, 0))
    points = [
        (curve, point)
        for panel in comparison.panels
        for curve in panel.published
        for point in np.flatnonzero(curve.at <= reached.get(panel.measure, -1))[-1:]
    ]
    alike: list[list[str]] = []
    unlike: list[list[str]] = []
    for result, point in [*points, *((score, 0) for score in comparison.published)]:
        frames = result.at[point]
        reasons = [*result.obstacles(comparison.protocol), *_other_obstacles(result, frames, reached)]
        match = f"{result.measure}{'' if result.env == comparison.protocol.name else ', loosely'}"
        score_cells = [result.algorithm, _number(result.mean[point]), _number(frames, ",.0f")]
        origin = [f"{result.env}; {result.conditions}", result.source]
        (unlike if reasons else alike).append([*score_cells, "; ".join(reasons) or match, *origin])
    header = ["Algorithm", "Score", comparison.protocol.unit_words.capitalize()]
    return (
        Table([*header, "Compare with", "Protocol", "Source"], alike),
        Table([*header, "What differs", "Protocol", "Source"], unlike),
    )


def setting_tables(groups: Sequence[Group]) -> tuple[Table, Table]:
    """The settings in which the groups differ, and those that they share."""
    groups = list({group.label: group for group in groups}.values())  # The games of one run share theirs.
    differing = differences(groups)
    rows = [[name, *values] for name, values in differing.items()]
    shared = [item for item in groups[0].settings.items() if item[0] not in differing]
    return Table(["Setting", *(group.label for group in groups)], rows), Table(["Setting", "Value"], shared)


def run_table(groups: Sequence[Group]) -> Table:
    rows = []
    for group in groups:
        for run in group.runs:
            extent = f"{run.progress:,.0f} {run.protocol.unit_words}", f"{run.episodes_at.size:,}"
            seconds, folder = _number(run.train_seconds, ",.0f"), run.folder.resolve().name
            rows.append([group.label, run.protocol.name, run.seed, run.status, *extent, seconds, folder])
    return Table(["Runs", "On", "Seed", "Status", "Reached", "Episodes", "Seconds", "Folder"], rows)


def csv_tables(comparisons: Sequence[Comparison], contrasts: Sequence[Contrast]) -> dict[str, Table]:
    """By the last word of the file's name."""
    rows = {
        "scores": [_score_row(score) for one in comparisons for score in one.scores],
        # A side-by-side has no scores, and only repeats curves.
        "curves": [row for one in comparisons if one.scores for row in _curve_rows(one)],
        "original": [row for one in comparisons for row in _agreement_rows(one)],
        "tests": list(map(_contrast_row, contrasts)),
    }
    return {name: Table(header.split(","), rows[name]) for name, header in _CSV_HEADERS.items()}


def _score_row(score: Score) -> list[Any]:
    group, seeds = score.group, zip(score.group.runs, score.per_seed, strict=True)
    return [
        *(group.label, str(group.protocol), score.title, group.protocol.unit, int(score.at), score.seeds),
        *(score.mean, *score.interval, score.iqm, *score.iqm_interval, human_normalised(score)),
        *(" ".join(f"{run.seed}:{value:.6g}" for run, value in seeds), stats.interval_kind(score.seeds)),
    ]


def _curve_rows(comparison: Comparison) -> Iterator[list[Any]]:
    for panel in comparison.panels:
        series: list[Any] = [(group.label, "run", curve) for group, curve in panel.curves.items()]
        if panel.original and comparison.original:
            series.append((comparison.original.key, "original", panel.original))
        for name, kind, curve in [*series, *((curve.label, "published", curve) for curve in panel.published)]:
            for point in zip(map(int, curve.at), curve.seeds, curve.mean, curve.low, curve.high, strict=True):
                yield [name, kind, str(comparison.protocol), panel.title, comparison.protocol.unit, *point]


def _agreement_rows(comparison: Comparison) -> Iterator[list[Any]]:
    for found in comparison.agreements:
        means, original_means = found.per_seed
        extent = found.group.label, found.measure, int(found.at[-1]), means.size, original_means.size
        last_bins = found.curve.mean[-1], found.original.mean[-1]
        inside = found.bins_inside if original_means.size > 1 else ""
        yield [*extent, means.mean(), original_means.mean(), found.p_value, *last_bins, found.at.size, inside]


def _contrast_row(one: Contrast) -> list[Any]:
    return [
        *(one.group.label, one.baseline.label, str(one.group.protocol), one.measure),
        *(one.group.protocol.unit, int(one.at), *one.seeds, one.difference, *one.interval),
        *(one.chance_higher, one.p_value, one.adjusted_p, stats.interval_kind(min(one.seeds))),
    ]


def _contrast_cells(one: Contrast) -> list[str]:
    arms = one.group.label, one.baseline.label, one.measure, f"{one.at:,.0f}", "{}, {}".format(*one.seeds)
    effect = _number(one.difference), *_interval_cells(one.interval, min(one.seeds))
    p_values = _number(one.p_value, ".2g"), _number(one.adjusted_p, ".2g")
    return [*arms, *effect, f"{one.chance_higher:.0%}", *p_values]


def _score_cells(score: Score) -> list[Any]:
    at = f"{score.at:,.0f} {score.group.protocol.unit_words}"
    figures = _number(score.mean), *_interval_cells(score.interval, score.seeds), _number(score.iqm)
    return [at, score.seeds, *figures, _number(human_normalised(score), ".1%")]


def _side(curve_means: stats.Floats, curve: Curve) -> list[Any]:
    """The number of seeds, then their mean and range: over the whole curve, and in its last bin."""
    cells: list[Any] = [curve_means.size]
    for sample in (curve_means, stats.known(curve.values[:, -1])):
        spread = f" ({_span(stats.extremes(sample))})" if sample.size > 1 else ""
        cells.append(_number(sample.mean()) + spread)
    return cells


def _other_obstacles(result: Published, frames: float, reached: dict[str | None, float]) -> Iterator[str]:
    at = reached.get(result.measure, max(reached.values(), default=0))
    if math.isnan(frames):
        yield "length of training unknown"
    elif abs(frames - at) > SAME_BUDGET * frames:
        yield "more training" if frames > at else "less training"
    if result.measure and result.measure not in reached:
        yield f"these runs have no {result.measure} of whole games"


def _without_empty_columns(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    kept = [index for index in range(len(header)) if any(row[index] != NOTHING for row in rows)]
    return Table([header[index] for index in kept], [[row[index] for index in kept] for row in rows])


def _interval_cells(ends: Sequence[float], seeds: int) -> list[str]:
    return [_span(ends), NOTHING] if seeds >= stats.SEEDS_FOR_INTERVAL else [NOTHING, _span(ends)]


def _span(ends: Sequence[float]) -> str:
    return f"{_number(ends[0])} to {_number(ends[1])}" if math.isfinite(ends[0]) else NOTHING


def _number(value: float, pattern: str = "") -> str:
    decimals = 0 if abs(value) >= 1000 else 1 if abs(value) >= 100 else 2 if abs(value) >= 1 else 3
    return format(value, pattern or f",.{decimals}f") if math.isfinite(value) else NOTHING
