"""Decides what stands beside what, and says why wherever something is left out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tf2rl_ports.report import measures, stats
from tf2rl_ports.report.groups import Group, split_by
from tf2rl_ports.report.measures import BEST, EVAL, EVALUATED, HELD_OUT, LENGTH, TRAIN, Curve
from tf2rl_ports.report.originals import ORIGINALS, Agreement, Original, agreement
from tf2rl_ports.report.protocol import Protocol
from tf2rl_ports.report.published import Published, published_curves, published_scores, random_and_human
from tf2rl_ports.report.siblings import families
from tf2rl_ports.report.stats import Floats

# A run of this many of the original's bins is drawn in them; any other, in bins of its own.
LEGIBLE_BIN_COUNTS = range(4, 201)

Titles = Mapping[tuple[Group, str], str]
"""For a group and a measure, the measure with its conditions. Only figures with equal titles meet."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One pair of axes."""

    measure: str
    title: str
    curves: dict[Group, Curve]
    original: Curve | None = None
    published: list[Published] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Score:
    group: Group
    measure: str
    title: str
    at: float
    per_seed: Floats
    summary: stats.Summary
    human_normalised: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """A preset, its variants and its siblings on one protocol, with their references."""

    title: str
    groups: list[Group]
    panels: list[Panel]
    scores: list[Score] = field(default_factory=list)
    agreements: list[Agreement] = field(default_factory=list)
    published: list[Published] = field(default_factory=list)
    original: Original | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def protocol(self) -> Protocol:
        return self.groups[0].protocol


def compare(groups: Sequence[Group], last_episodes: int | None = None) -> list[Comparison]:
    """One comparison per family and protocol; then one per protocol that several families share."""
    titles = _titles(groups)
    comparisons = [_compare_family(*family, titles, last_episodes) for family in families(groups)]
    shared = split_by(comparisons, lambda comparison: comparison.protocol)
    return comparisons + [joint for joint in map(_side_by_side, shared) if joint.panels]


def _titles(groups: Sequence[Group]) -> Titles:
    """An evaluation's step limit is named if it cut a game of any group that has it."""
    titles = {(group, measure): measure for group in groups for measure in (LENGTH, TRAIN)}
    for measure in EVALUATED:
        seeds = {group: [measures.evaluations_of(run, measure) for run in group.runs] for group in groups}
        cutting = {
            (group.protocol, one.step_limit) for group in groups for one in seeds[group] if one.cut_off
        }
        for group in groups:
            goals, limit = max(one.goals for one in seeds[group]), seeds[group][0].step_limit
            title = f"{measure} ({goals})" if goals else measure
            is_cut = limit and (group.protocol, limit) in cutting
            titles[group, measure] = f"{title}, cut at {limit:,} steps" if is_cut else title
    return titles


def _compare_family(
    family: str, groups: list[Group], titles: Titles, last_episodes: int | None
) -> Comparison:
    port, protocol = groups[0].runs[0].owner, groups[0].protocol
    original = ORIGINALS.get(family)
    original = original if original and original.played(protocol) else None
    # Navigation returns saturate long before the paths stop getting shorter.
    trained = [LENGTH, TRAIN] if port.startswith("nav_") else [TRAIN]
    curves = published_curves(port, protocol)
    reach = max(run.progress for group in groups for run in group.runs)
    alike = [curve for curve in curves if not curve.obstacles(protocol) and curve.frames[0] <= reach]
    panels = [
        _panel(sharing, measure, titles[sharing[0], measure], original, alike)
        for measure in [*trained, EVAL, HELD_OUT]
        for sharing in split_by(groups, lambda group: titles[group, measure])  # noqa: B023
    ]
    panels = [panel for panel in panels if panel.curves]
    scores = [
        _score(group, measure, titles[group, measure], last_episodes)
        for measure in [*trained, *EVALUATED]
        for group in groups
        if measure != BEST or any(run.evaluations.at.size > 1 for run in group.runs)
    ]
    scores = [score for score in scores if score.summary.seeds]
    agreements = [
        original and agreement(group, original, measure, measures.horizon(group))
        for measure in trained
        for group in groups
    ]
    names = list(dict.fromkeys(group.name for group in groups))
    return Comparison(
        title=f"{names[0] if len(names) == 1 or family not in names else family} on {protocol}",
        groups=groups,
        panels=panels,
        scores=scores,
        agreements=[found for found in agreements if found],
        published=published_scores(port, protocol),
        original=original,
        notes=[
            *_notes_on_protocol(protocol, scores),
            *_notes_on_original(family, protocol, original, reach),
            *_notes_on_published(curves, panels, protocol, reach),
            *(note for group in groups for note in _notes_on_seeds(group)),
        ],
    )


def _side_by_side(comparisons: list[Comparison]) -> Comparison:
    panels = split_by((panel for one in comparisons for panel in one.panels), lambda panel: panel.title)
    merged = [
        Panel(
            first.measure,
            first.title,
            {key: curve for one in [first, *rest] for key, curve in one.curves.items()},
        )
        for first, *rest in panels
        if rest
    ]
    groups = [group for one in comparisons for group in one.groups]
    return Comparison(f"Side by side on {groups[0].protocol}", groups, merged)


def _panel(
    groups: list[Group], measure: str, title: str, original: Original | None, alike: list[Published]
) -> Panel:
    curves = {group: _curve(group, groups, measure, original) for group in groups}
    return Panel(
        measure,
        title,
        {group: curve for group, curve in curves.items() if curve.at.size},
        original.curve(measure) if original and measure not in EVALUATED else None,
        [curve for curve in alike if curve.measure == title],
    )


def _curve(group: Group, beside: list[Group], measure: str, original: Original | None) -> Curve:
    if measure in EVALUATED:
        return measures.evaluation_curve(group, measure)
    if original and int(group.reach // original.bin_width) in LEGIBLE_BIN_COUNTS:
        return measures.training_curve(group, measure, original.bin_width)
    # Equally long arms share their bins, or the one with the narrowest would look the noisiest.
    alike = [
        other for other in beside if abs(other.reach - group.reach) <= measures.SAME_BUDGET * group.reach
    ]
    return measures.training_curve(group, measure, max(map(measures.bin_width, alike)))


def _score(group: Group, measure: str, title: str, last_episodes: int | None) -> Score:
    at = measures.scoring_point(group, measure)
    _, per_seed = measures.final_scores(group, measure, last_episodes, at)
    summary, scale = stats.summarise(per_seed), random_and_human(group.protocol)
    normalised = stats.human_normalised(summary.mean, *scale) if scale and title == measure else np.nan
    return Score(group, measure, title, at, per_seed, summary, normalised)


def _notes_on_protocol(protocol: Protocol, scores: Sequence[Score]) -> Iterator[str]:
    if protocol.alterations:
        yield f"Not comparable with other scores on {protocol.name}: {'; '.join(protocol.alterations)}."
    if "wrapper " in protocol.changes or "made by " in protocol.changes:
        yield "If a wrapper or a factory leaves the game itself as it is, say so with --trust_wrappers."
    for score in scores:
        if score.measure == EVAL and ", cut at " in score.title:
            yield f"{score.group.label} has its {score.title}: not comparable with whole games."


def _notes_on_original(
    family: str, protocol: Protocol, original: Original | None, reach: float
) -> Iterator[str]:
    if original:
        if reach < original.bin_width:
            yield f"The original's first point is at {original.bin_width:,} agent steps, beyond these runs."
    elif family in ORIGINALS:
        yield f"The TF1 original is not drawn: it was measured on {ORIGINALS[family].protocol}."
    elif "/" not in family:
        yield "These runs name no preset, so no TF1 original is drawn."
    else:
        yield f"No learning curve was measured from a TF1 original of {family}."


def _notes_on_published(
    curves: list[Published], panels: list[Panel], protocol: Protocol, reach: float
) -> Iterator[str]:
    for curve in curves:
        if not any(curve in panel.published for panel in panels):
            reasons = curve.obstacles(protocol)
            if curve.frames[0] > reach:
                reasons.append(f"begins at {curve.frames[0]:,.0f} {protocol.unit_words}")
            why = "; ".join(reasons) or f"these runs have no {curve.measure} to set beside it"
            yield f"The published curve of {curve.label} is not drawn ({why})."
        elif curve.env != protocol.name:
            yield f"{curve.label} ran on {curve.env}, another version of the game: compare loosely."
    yield from dict.fromkeys(text for panel in panels for curve in panel.published for text in curve.caveats)
    if any("dopamine" in curve.source for panel in panels for curve in panel.published):
        yield "Each of Dopamine's points averages the million frames before it, so it lags a rising score."
    if random_and_human(protocol) and protocol.starts != "noop":
        yield (
            "The human and random scores come from no-op starts without sticky actions, unlike these runs: "
            "read the human-normalised score as a scale, and rank no others against it."
        )


def _notes_on_seeds(group: Group) -> Iterator[str]:
    at, unit = measures.horizon(group), group.protocol.unit_words
    if (games := group.runs[0].games) > 1:
        yield f"{group.label} trained one network on {games} games, and its {unit} count them all."
    if group.reach > at * (1 + measures.SAME_BUDGET) > 0:
        yield f"{group.label} is scored at {at:,.0f} {unit}, although a seed has come to {group.reach:,.0f}."
    if any(run.setting("stop_at_return") for run in group.runs):
        yield f"{group.label} stops at a good evaluation, so its last one is biased upwards."
    if source := group.runs[0].setting("init_from"):
        yield f"{group.label} started from the weights of {source}, not from scratch."
    for run in group.runs:
        who = f"{group.label}, seed {run.seed}"
        if not run.has_scores:
            yield f"{who} ({run.status}) has not finished an episode, and is left out."
        elif run.progress < at and run.stopped_early:
            yield f"{who} stopped early, at {run.progress:,.0f} {unit}, and counts with its last score."
        elif run.progress < at:
            yield f"{who} ({run.status}) is at {run.progress:,.0f} {unit}, and is left out of the scores."
        elif run.status != "finished":
            yield f"{who} ({run.status}) is at {run.progress:,.0f} {unit}: its scores are provisional."
        if run.unreadable_rows:
            yield f"{who}: unreadable rows were skipped in its logs ({run.unreadable_rows})."
