"""The report's numbers as CSV files, for other programs."""

import csv
import io
import math
from collections.abc import Iterator, Sequence

from tf2rl_ports.report.comparison import Comparison, Panel
from tf2rl_ports.report.contrasts import Contrast
from tf2rl_ports.report.stats import interval_kind
from tf2rl_ports.report.tables import Cell, Table


def csv_files(comparisons: Sequence[Comparison], contrasts: Sequence[Contrast]) -> dict[str, bytes]:
    """Each file's content, by the last word of its name."""
    tables = {"scores": _scores(comparisons), "curves": _curves(comparisons)}
    tables |= {"original": _agreements(comparisons), "tests": _contrasts(contrasts)}
    return {name: _csv(table) for name, table in tables.items()}


def _contrasts(contrasts: Sequence[Contrast]) -> Table:
    header = (
        "group,baseline,task,measure,unit,at,seeds,baseline_seeds,difference,difference_low,difference_high,"
        "chance_higher,p,adjusted_p,interval"
    )
    rows: list[list[Cell]] = [
        [
            *(one.group.label, one.baseline.label, str(one.group.protocol), one.measure),
            *(one.group.protocol.unit, int(one.at), *one.seeds, one.difference, *one.interval),
            *(one.chance_higher, one.p_value, one.adjusted_p, interval_kind(min(one.seeds))),
        ]
        for one in contrasts
    ]
    return Table(header.split(","), rows)


def _scores(comparisons: Sequence[Comparison]) -> Table:
    header = (
        "group,task,measure,unit,at,seeds,mean,mean_low,mean_high,iqm,iqm_low,iqm_high,"
        "human_normalised,per_seed,interval"
    )
    rows: list[list[Cell]] = [
        [
            *(score.group.label, str(one.protocol), score.title, one.protocol.unit, int(score.at)),
            *(score.summary.seeds, score.summary.mean, *score.summary.interval),
            *(score.summary.iqm, *score.summary.iqm_interval, score.human_normalised),
            " ".join(
                f"{run.seed}:{value:.6g}" for run, value in zip(score.group.runs, score.per_seed, strict=True)
            ),
            interval_kind(score.summary.seeds),
        ]
        for one in comparisons
        for score in one.scores
    ]
    return Table(header.split(","), rows)


def _agreements(comparisons: Sequence[Comparison]) -> Table:
    header = (
        "group,measure,agent_steps,seeds,original_seeds,curve_mean,original_curve_mean,p,"
        "last_bin,original_last_bin,bins,bins_in_band"
    )
    rows: list[list[Cell]] = []
    for found in (found for comparison in comparisons for found in comparison.agreements):
        ours, theirs = found.per_seed
        rows.append(
            [
                *(found.group.label, found.measure, int(found.ours.at[-1]), ours.size, theirs.size),
                *(ours.mean(), theirs.mean(), found.p_value, found.ours.mean[-1], found.theirs.mean[-1]),
                *(found.ours.at.size, found.bins_inside if theirs.size > 1 else ""),
            ]
        )
    return Table(header.split(","), rows)


def _curves(comparisons: Sequence[Comparison]) -> Table:
    rows = [
        [name, kind, str(comparison.protocol), panel.title, comparison.protocol.unit, *point]
        for comparison in comparisons
        if comparison.scores  # A side-by-side has none, and only repeats curves.
        for panel in comparison.panels
        for name, kind, points in _series(comparison, panel)
        for point in points
    ]
    return Table(["series", "kind", "task", "measure", "unit", "at", "seeds", "mean", "low", "high"], rows)


def _series(comparison: Comparison, panel: Panel) -> Iterator[tuple[str, str, Iterator[tuple[Cell, ...]]]]:
    for group, curve in panel.curves.items():
        points = zip(map(int, curve.at), curve.seeds, curve.mean, *curve.interval, strict=True)
        yield group.label, "run", points
    if (theirs := panel.original) and comparison.original:
        points = zip(map(int, theirs.at), theirs.seeds, theirs.mean, *theirs.extremes, strict=True)
        yield comparison.original.key, "original", points
    for result in panel.published:
        rows = zip(result.frames, result.mean, result.std, strict=True)
        yield (
            result.label,
            "published",
            ((int(at), "", mean, mean - std, mean + std) for at, mean, std in rows),
        )


def _csv(table: Table) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in [table.header, *table.rows])
    return text.getvalue().encode(errors="replace")


def _cell(cell: Cell) -> Cell:
    if isinstance(cell, float):
        return f"{cell:.6g}" if math.isfinite(cell) else ""
    # A spreadsheet would run such text as a formula.
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
