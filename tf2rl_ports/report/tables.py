"""The report's numbers as tables, rounded and worded for reading."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf2rl_ports.report import stats
from tf2rl_ports.report.comparison import Comparison, Score
from tf2rl_ports.report.contrasts import Contrast
from tf2rl_ports.report.groups import Group, differences, split_by
from tf2rl_ports.report.measures import BEST, SAME_BUDGET, TRAIN, Curve
from tf2rl_ports.report.published import Published

Cell = str | int | float
NOTHING = "\N{EN DASH}"
SCORE_COLUMNS = ("Scored at", "Seeds", "Mean", "95% interval", "Range", "IQM", "Human-normalised")
FIGURE_COLUMNS = {
    *(*SCORE_COLUMNS, "Up to step", "p", "Adjusted p", "Difference", "Chance higher"),
    *("Curve mean", "Last bin", "Bins in band", "Score", "Frames", "Agent steps"),
    *("Seed", "Reached", "Episodes", "Seconds"),
}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def without_empty_columns(self) -> "Table":
        kept = [index for index in range(len(self.header)) if any(row[index] != NOTHING for row in self.rows)]
        return Table([self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows])


def number(value: float) -> str:
    if not math.isfinite(value):
        return NOTHING
    decimals = 0 if abs(value) >= 1000 else 1 if abs(value) >= 100 else 2 if abs(value) >= 1 else 3
    return f"{value:,.{decimals}f}"


def _span(ends: Sequence[float]) -> str:
    return f"{number(ends[0])} to {number(ends[1])}" if math.isfinite(ends[0]) else NOTHING


def _interval_cells(ends: Sequence[float], seeds: int) -> list[Cell]:
    return [_span(ends), NOTHING] if seeds >= stats.SEEDS_FOR_INTERVAL else [NOTHING, _span(ends)]


def _formatted(value: float, pattern: str) -> str:
    return format(value, pattern) if math.isfinite(value) else NOTHING


def score_table(comparison: Comparison) -> Table:
    rows = [
        [score.group.label, score.title, *_score_cells(score), "; ".join(map(number, score.per_seed))]
        for score in comparison.scores
    ]
    return Table(["Runs", "Measure", *SCORE_COLUMNS, "Each seed"], rows).without_empty_columns()


def headline_table(comparisons: Sequence[Comparison]) -> Table:
    """Every group's training return."""
    scores = [score for comparison in comparisons for score in comparison.scores if score.measure == TRAIN]
    rows = [[score.group.label, str(score.group.protocol), *_score_cells(score)] for score in scores]
    return Table(["Final training return of", "On", *SCORE_COLUMNS], rows).without_empty_columns()


def paper_tables(comparisons: Sequence[Comparison], contrasts: Sequence[Contrast]) -> dict[str, Table]:
    """By caption: for each protocol, the last policy's scores, and the tests among them."""
    scores = [score for comparison in comparisons for score in comparison.scores if score.measure != BEST]
    found = {}
    for alike in split_by(scores, lambda score: score.group.protocol):
        ordered = [score for same in split_by(alike, lambda score: score.title) for score in same]
        rows = [[score.group.label, score.title, *_score_cells(score)] for score in ordered]
        table = Table(["Runs", "Measure", *SCORE_COLUMNS], rows).without_empty_columns()
        found[f"Final scores on {alike[0].group.protocol}"] = table
    return found | contrast_tables(contrasts)


def contrast_tables(contrasts: Sequence[Contrast]) -> dict[str, Table]:
    """By caption: one for each protocol."""
    header = ["Runs", "Against", "Measure", "Scored at", "Seeds", "Difference", "95% interval", "Range"]
    header += ["Chance higher", "p", "Adjusted p"]
    found = {}
    for alike in split_by(contrasts, lambda one: one.group.protocol):
        caption = f"Differences on {alike[0].group.protocol}"
        found[caption] = Table(header, [_contrast_cells(one) for one in alike]).without_empty_columns()
    return found


def _contrast_cells(one: Contrast) -> list[Cell]:
    return [
        *(one.group.label, one.baseline.label, one.measure, f"{one.at:,.0f}", "{}, {}".format(*one.seeds)),
        *(number(one.difference), *_interval_cells(one.interval, min(one.seeds)), f"{one.chance_higher:.0%}"),
        *(_formatted(one.p_value, ".2g"), _formatted(one.adjusted_p, ".2g")),
    ]


def _score_cells(score: Score) -> list[Cell]:
    summary, at = score.summary, f"{score.at:,.0f} {score.group.protocol.unit_words}"
    normalised = _formatted(score.human_normalised, ".1%")
    interval = _interval_cells(summary.interval, summary.seeds)
    return [at, summary.seeds, number(summary.mean), *interval, number(summary.iqm), normalised]


def agreement_table(comparison: Comparison) -> Table:
    """Each group, and below those of one measure and length, the original over the same bins."""
    header = ["Runs", "Measure", "Up to step", "Seeds", "Curve mean", "Last bin", "Bins in band", "p"]
    rows: list[list[Cell]] = []
    for alike in split_by(comparison.agreements, lambda found: (found.measure, found.ours.at.tobytes())):
        first = alike[0]
        extent, theirs = [first.measure, f"{first.ours.at[-1]:,.0f}"], first.per_seed[1]
        for found in alike:
            inside = f"{found.bins_inside} of {found.ours.at.size}" if theirs.size > 1 else NOTHING
            side = _side(found.per_seed[0], found.ours)
            rows.append([found.group.label, *extent, *side, inside, _formatted(found.p_value, ".2g")])
        rows.append(["TF1 original", *extent, *_side(theirs, first.theirs), NOTHING, NOTHING])
    return Table(header, rows).without_empty_columns()


def _side(curve_means: stats.Floats, curve: Curve) -> list[Cell]:
    return [curve_means.size, _mean_and_range(curve_means), _mean_and_range(curve.values[:, -1])]


def _mean_and_range(values: stats.Floats) -> str:
    known = values[np.isfinite(values)]
    return number(known.mean()) + (f" ({_span([known.min(), known.max()])})" if known.size > 1 else "")


def published_tables(comparison: Comparison) -> tuple[Table, Table]:
    """The comparable scores, and the others. A drawn curve gives its last point within the runs' length."""
    reached: dict[str | None, float] = {}
    for score in comparison.scores:
        reached[score.title] = max(score.at, reached.get(score.title, 0))
    points = [
        (curve, int(np.searchsorted(curve.frames, reached.get(panel.measure, -1), side="right")) - 1)
        for panel in comparison.panels
        for curve in panel.published
    ]
    alike: list[list[Cell]] = []
    unlike: list[list[Cell]] = []
    for result, point in [*points, *((score, 0) for score in comparison.published)]:
        if point < 0:
            continue
        frames = result.frames[point]
        reasons = result.obstacles(comparison.protocol) + _other_obstacles(result, frames, reached)
        match = f"{result.measure}{'' if result.env == comparison.protocol.name else ', loosely'}"
        score_cells = [result.algorithm, number(result.mean[point]), _formatted(frames, ",.0f")]
        origin = [f"{result.env}; {result.conditions}", result.source]
        (unlike if reasons else alike).append([*score_cells, "; ".join(reasons) or match, *origin])
    header = ["Algorithm", "Score", comparison.protocol.unit_words.capitalize()]
    return (
        Table([*header, "Compare with", "Protocol", "Source"], alike),
        Table([*header, "What differs", "Protocol", "Source"], unlike),
    )


def _other_obstacles(result: Published, frames: float, reached: dict[str | None, float]) -> list[str]:
    reasons = []
    at = reached.get(result.measure, max(reached.values(), default=0))
    if math.isnan(frames):
        reasons.append("length of training unknown")
    elif abs(frames - at) > SAME_BUDGET * frames:
        reasons.append("more training" if frames > at else "less training")
    if result.measure and result.measure not in reached:
        reasons.append(f"these runs have no {result.measure} of whole games")
    return reasons


def difference_table(groups: Sequence[Group]) -> Table:
    groups = list({group.label: group for group in groups}.values())  # The games of one run share theirs.
    differing = differences([group.settings for group in groups])
    return Table(
        ["Setting", *(group.label for group in groups)], [[name, *row] for name, row in differing.items()]
    )


def common_setting_table(groups: Sequence[Group]) -> Table:
    differing = differences([group.settings for group in groups])
    return Table(
        ["Setting", "Value"], [item for item in groups[0].settings.items() if item[0] not in differing]
    )


def run_table(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = [
        [
            group.label,
            run.protocol.name,
            run.seed,
            run.status,
            f"{run.progress:,.0f} {run.protocol.unit_words}",
            f"{run.returns.size:,}",
            _formatted(run.train_seconds, ",.0f"),
            run.folder.resolve().name,
        ]
        for group in groups
        for run in group.runs
    ]
    return Table(["Runs", "On", "Seed", "Status", "Reached", "Episodes", "Seconds", "Folder"], rows)
