"""The report as one HTML page, with no script and nothing to fetch. The template escapes all text."""

import base64
from collections import Counter
from collections.abc import Sequence

import jinja2

from tf2rl_ports.report import figures, stats, tables
from tf2rl_ports.report.comparison import Comparison
from tf2rl_ports.report.contrasts import Contrast
from tf2rl_ports.report.groups import Group, split_by


def page(
    title: str,
    comparisons: Sequence[Comparison],
    contrasts: Sequence[Contrast],
    groups: Sequence[Group],
    last_episodes: int | None,
) -> str:
    def image(comparison: Comparison) -> str:
        figure = figures.draw([comparison], groups, titled=False)
        return base64.b64encode(figures.render(figure, "svg")).decode()

    runs = {run.folder: run for group in groups for run in group.runs}.values()
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tf2rl_ports.report", "page_files"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=title,
        comparisons=comparisons,
        contrasts=contrasts,
        groups=groups,
        last_episodes=last_episodes,
        ports=split_by(groups, lambda group: group.port),
        statuses=Counter(run.status for run in runs),
        versions=sorted({item for run in runs for item in run.versions.items()}),
        seeds_for_interval=stats.SEEDS_FOR_INTERVAL,
        image=image,
        tables=tables,
    )
