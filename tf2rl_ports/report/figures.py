"""Draws comparisons. It leaves pyplot alone, so it needs no display and changes no notebook's state."""

import io
import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from tf2rl_ports.report.comparison import Comparison, Panel
from tf2rl_ports.report.groups import Group, split_by
from tf2rl_ports.report.measures import Curve
from tf2rl_ports.report.references import Published
from tf2rl_ports.report.runs import LENGTH

# The first five are from Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#6f4bb8", "#17a5b8", "#8c564b"]
COLOURS += map(to_hex, matplotlib.color_sequences["tab20b"][::2])  # For large grids.
PUBLISHED_STYLES = (("#7a5c00", "s"), ("#6b2d5c", "^"), ("#2f5d50", "D"))
INK, GREY = "#22272e", "#6a737d"
WIDTH, ROW_HEIGHT, LEGEND_LINE = 10.5, 3.7, 0.22  # Inches.
TITLE_LETTERS = 120  # Across the whole figure.
LEGEND_LETTERS = 150
CREATOR = "tf2rl-ports report"
LOG_RATIO = 12  # Spans that differ by more than this factor get a logarithmic axis.

Legend = dict[str, tuple[Artist, ...]]


class InlineFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=100)


def render(figure: Figure, file_format: str, dpi: int = 130) -> bytes:
    image = io.BytesIO()
    # Publishers refuse the Type 3 fonts that matplotlib would put in a PDF.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=file_format, dpi=dpi, facecolor="white", metadata={"Creator": CREATOR})
    return image.getvalue()


# A dollar sign in a name is no formula.
@matplotlib.rc_context(
    {"text.parse_math": False, "text.color": INK, "axes.labelcolor": INK, "font.size": 9.5}
)
def draw(comparisons: Sequence[Comparison], groups: Sequence[Group], titled: bool = True) -> Figure:
    """A row of panels for each comparison. Colours follow the order of the `groups` on each protocol."""
    protocols = split_by(groups, lambda group: group.protocol)
    colours = {group: colour for alike in protocols for group, colour in zip(alike, itertools.cycle(COLOURS))}
    rows = [comparison for comparison in comparisons if comparison.panels]
    heights = [ROW_HEIGHT + (0.3 if titled else 0) + LEGEND_LINE * (len(row.groups) // 2) for row in rows]
    layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.06)
    figure = InlineFigure(figsize=(WIDTH, sum(heights) or 1), layout=layout)
    if not rows:
        figure.text(0.5, 0.5, "There is nothing to draw yet.", ha="center", color=GREY)
        return figure
    areas = figure.subfigures(len(rows), 1, squeeze=False, height_ratios=heights, hspace=0.05)[:, 0]
    for area, comparison in zip(areas, rows, strict=True):
        legend: Legend = {}
        all_axes = area.subplots(1, len(comparison.panels), squeeze=False)[0]
        for axes, panel in zip(all_axes, comparison.panels, strict=True):
            _draw_panel(axes, panel, comparison, colours, legend)
        if titled:
            area.suptitle(textwrap.fill(comparison.title, 100), fontsize=12, fontweight="bold")
        columns = int(np.clip(LEGEND_LETTERS // (max(map(len, legend)) + 4), 1, 3))
        area.legend(legend.values(), list(legend), loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _draw_panel(
    axes: Axes, panel: Panel, comparison: Comparison, colours: dict[Group, str], legend: Legend
) -> None:
    reaches = [curve.at[-1] for curve in panel.curves.values()]
    reach = max(reaches)
    for group, curve in panel.curves.items():
        legend[f"{group.label}, {_seeds(curve)}"] = _draw_runs(axes, curve, colours[group])
    if (original := panel.original) and original.at[0] <= reach:
        marker = "o" if reach == original.at[0] else ""
        style = {"color": INK, "linestyle": "--", "marker": marker}
        legend[f"TF1 original, {_seeds(original)}"] = _draw_reference(axes, original, reach, style)
    every_published = [result for other in comparison.panels for result in other.published]
    for result, (colour, marker) in zip(every_published, itertools.cycle(PUBLISHED_STYLES)):
        if result in panel.published:
            style = {"color": colour, "linestyle": "-.", "marker": marker}
            legend[f"Published {result.label}"] = _draw_reference(axes, result, reach, style)

    title, width = panel.title[:1].upper() + panel.title[1:], TITLE_LETTERS // len(comparison.panels)
    axes.set_title(textwrap.fill(title, width, max_lines=3), loc="left", fontsize=10.5)
    unit = comparison.protocol.unit_words.capitalize()
    if reach > LOG_RATIO * min(reaches) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        unit += " (log scale)"
    else:
        axes.set_xlim(0, max(reach, 1) * 1.02)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    shortest = min(curve.mean.min() for curve in panel.curves.values())
    if panel.measure == LENGTH and axes.dataLim.y1 > LOG_RATIO * shortest > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(unit)
    axes.tick_params(which="both", labelsize=9, color="#c4c9cf", labelcolor=INK)
    axes.grid(color="#e9ecef", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#c4c9cf")


def _draw_runs(axes: Axes, curve: Curve, colour: str) -> tuple[Artist, ...]:
    """The mean in its interval; dotted from where the first seed stops."""
    complete = int(np.searchsorted(curve.at, curve.complete_to, side="right"))
    style: dict[str, Any] = {"color": colour, "linewidth": 2, "markersize": 3.5, "zorder": 4}
    style["marker"] = "o" if curve.at.size <= 20 else ""
    (line,) = axes.plot(curve.at[:complete], curve.mean[:complete], **style)
    rest = slice(max(complete - 1, 0), None)
    axes.plot(curve.at[rest], curve.mean[rest], linestyle=":", **style)
    if curve.at.size == 1:  # A band between one point and itself has no width.
        axes.vlines(curve.at, curve.low, curve.high, color=colour, alpha=0.3, linewidth=6, zorder=3)
    return *_draw_band(axes, curve.at, curve.low, curve.high, color=colour, alpha=0.2, zorder=3), line


def _draw_reference(axes: Axes, curve: Curve | Published, reach: float, style: dict) -> tuple[Artist, ...]:
    """It ends where the runs end, so that its later heights do not flatten their curves."""
    at = np.unique(np.minimum(curve.at, max(reach, curve.at[0])))
    mean, low, high = (np.interp(at, curve.at, column) for column in (curve.mean, curve.low, curve.high))
    measured = np.isin(at, curve.at).tolist()
    (line,) = axes.plot(at, mean, linewidth=1.3, markersize=4, markevery=measured, **style)
    return *_draw_band(axes, at, low, high, color=style["color"], alpha=0.12), line


def _draw_band(axes: Axes, at: np.ndarray, low: np.ndarray, high: np.ndarray, **style: Any) -> list[Artist]:
    """A single seed has none."""
    return [axes.fill_between(at, low, high, linewidth=0, **style)] if (low < high).any() else []


def _seeds(curve: Curve) -> str:
    return "1 run" if len(curve.values) == 1 else f"{len(curve.values)} seeds"
