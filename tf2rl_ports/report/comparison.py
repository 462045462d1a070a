"""Decides what stands beside what, and says why wherever something is left out."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tf2rl_ports.errors import BadInput
from tf2rl_ports.report import measures, references, stats
from tf2rl_ports.report.groups import Group, families, split_by
from tf2rl_ports.report.measures import SAME_BUDGET, Contrast, Curve, Score
from tf2rl_ports.report.references import ORIGINALS, Agreement, Original, Published
from tf2rl_ports.report.runs import BEST, EVAL, EVALUATED, HELD_OUT, LENGTH, TRAIN

# A run of this many of the original's bins is drawn in them; any other, in bins of its own.
LEGIBLE_BIN_COUNTS = range(4, 201)
MOST_ARMS_FOR_ALL_PAIRS = 6

Titles = Mapping[tuple[Group, str], str]
"""For a group and a measure, the measure with its conditions. Only figures with equal titles meet."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One pair of axes."""

    measure: str
    title: str
    curves: dict[Group, Curve]
    original: Curve | None = None
    published: Sequence[Published] = ()


class Comparison:
    """Groups on one protocol. Without scores, it only draws curves of other comparisons side by side."""

    def __init__(self, subject: str, groups: list[Group]) -> None:
        self.groups, self.protocol = groups, groups[0].protocol
        self.title = f"{subject} on {self.protocol}"
        self.panels: list[Panel] = []
        self.scores: list[Score] = []
        self.agreements: list[Agreement] = []
        self.published: list[Published] = []
        self.original: Original | None = None
        self.notes: list[str] = []


class Family(Comparison):
    """A preset, its variants and its siblings, with their references."""

    def __init__(self, name: str, groups: list[Group], titles: Titles, last_episodes: int | None) -> None:
        names = [group.name for group in groups]
        super().__init__(name if name in names else names[0], groups)
        self._name, self._reach = name, max(group.reach for group in groups)
        self._curves, self.published = references.published(groups[0].runs[0].owner, self.protocol)
        # Navigation's returns saturate long before the paths stop getting shorter.
        trained = [LENGTH, TRAIN] if self.protocol.goals else [TRAIN]
        if (original := ORIGINALS.get(name)) and original.played(self.protocol):
            agreements = [Agreement(group, original, measure) for measure in trained for group in groups]
            self.original, self.agreements = original, [found for found in agreements if found.at.size]
        for measure in [*trained, EVAL, HELD_OUT]:
            for sharing in split_by(groups, lambda group: titles[group, measure]):  # noqa: B023
                self._add_panel(measure, titles[sharing[0], measure], sharing)
        for measure, group in itertools.product([*trained, *EVALUATED], groups):
            score = Score(group, measure, titles[group, measure], last_episodes)
            has_several = any(run.evaluations[EVAL].at.size > 1 for run in group.runs)
            if score.seeds and (measure != BEST or has_several):
                self.scores.append(score)
        self.notes += [*self._notes_on_protocol(), *self._notes_on_references()]
        self.notes += [note for group in groups for note in _notes_on_seeds(group)]

    def _add_panel(self, measure: str, title: str, groups: list[Group]) -> None:
        curves = {group: curve for group in groups if (curve := self._curve(group, groups, measure)).at.size}
        published = [curve for curve in self._curves if curve.measure == title and not self._obstacles(curve)]
        if curves:
            original = self.original.curves.get(measure) if self.original else None
            self.panels.append(Panel(measure, title, curves, original, published))

    def _curve(self, group: Group, beside: list[Group], measure: str) -> Curve:
        if measure in EVALUATED:
            return measures.evaluation_curve(group.runs, measure)
        if self.original and int(group.reach // self.original.bin_width) in LEGIBLE_BIN_COUNTS:
            return measures.training_curve(group.runs, measure, self.original.bin_width, group.reach)
        # Equally long arms share their bins, or the one with the narrowest would look the noisiest.
        alike = [other for other in beside if abs(other.reach - group.reach) <= SAME_BUDGET * group.reach]
        return measures.training_curve(group.runs, measure, max(map(measures.bin_width, alike)), group.reach)

    def _obstacles(self, curve: Published) -> list[str]:
        reasons = curve.obstacles(self.protocol)
        if curve.at[0] > self._reach:
            reasons.append(f"begins at {curve.at[0]:,.0f} {self.protocol.unit_words}")
        return reasons

    def _notes_on_protocol(self) -> Iterator[str]:
        protocol = self.protocol
        if protocol.alterations:
            yield f"Not comparable with other scores on {protocol.name}: {'; '.join(protocol.alterations)}."
        if "wrapper " in protocol.changes or "made by " in protocol.changes:
            yield "If a wrapper or a factory leaves the game itself as it is, say so with --trust_wrappers."
        for score in self.scores:
            if score.measure == EVAL and ", cut at " in score.title:
                yield f"{score.group.label} has its {score.title}: not comparable with whole games."

    def _notes_on_references(self) -> Iterator[str]:
        if self.original:
            if self._reach < (first := self.original.bin_width):
                yield f"The original's first point is at {first:,} agent steps, beyond these runs."
        elif self._name in ORIGINALS:
            yield f"The TF1 original is not drawn: it was measured on {ORIGINALS[self._name].protocol}."
        elif "/" not in self._name:
            yield "These runs name no preset, so no TF1 original is drawn."
        else:
            yield f"No learning curve was measured from a TF1 original of {self._name}."
        drawn = [curve for panel in self.panels for curve in panel.published]
        for curve in self._curves:
            if curve not in drawn:
                reasons = self._obstacles(curve) or [f"these runs have no {curve.measure} to set beside it"]
                yield f"The published curve of {curve.label} is not drawn ({'; '.join(reasons)})."
            elif curve.env != self.protocol.name:
                yield f"{curve.label} ran on {curve.env}, another version of the game: compare loosely."
        yield from dict.fromkeys(text for curve in drawn for text in curve.caveats)
        if any("dopamine" in curve.source for curve in drawn):
            yield "Each of Dopamine's points averages the million frames before it, so it lags a rising score."
        normalised = map(references.human_normalised, self.scores)
        if self.protocol.starts != "noop" and any(map(math.isfinite, normalised)):
            yield (
                "The human and random scores come from no-op starts without sticky actions, unlike these runs: "
                "read the human-normalised score as a scale, and rank no others against it."
            )


def compare(groups: Sequence[Group], last_episodes: int | None = None) -> list[Comparison]:
    """One comparison per family and protocol; then one per protocol that several families share."""
    titles = _titles(groups)
    comparisons: list[Comparison] = [Family(*family, titles, last_episodes) for family in families(groups)]
    for alike in split_by(comparisons, lambda comparison: comparison.protocol):
        joint = Comparison("Side by side", [group for one in alike for group in one.groups])
        for panels in split_by((panel for one in alike for panel in one.panels), lambda panel: panel.title):
            if len(panels) > 1:
                curves = {group: curve for panel in panels for group, curve in panel.curves.items()}
                joint.panels.append(Panel(panels[0].measure, panels[0].title, curves))
        if joint.panels:
            comparisons.append(joint)
    return comparisons


def contrasts(comparisons: Sequence[Comparison], baseline: str | None) -> list[Contrast]:
    """Tests every pair of arms; or each against the `baseline`, which among many arms is the first by default."""
    labels = dict.fromkeys(group.label for one in comparisons for group in one.groups)
    if baseline is not None and baseline not in labels:
        raise BadInput(f"--baseline must be one of these labels, not {baseline!r}:\n  " + "\n  ".join(labels))
    scores = [score for one in comparisons for score in one.scores if score.measure != BEST]
    found = []
    for arms in split_by(scores, lambda score: (score.group.protocol, score.title)):
        pairs = list(itertools.combinations(arms, 2))
        chosen = [arm for arm in arms if arm.group.label == baseline]
        if chosen or len(arms) > MOST_ARMS_FOR_ALL_PAIRS:
            first = (chosen or arms)[0]
            pairs = [(first, arm) for arm in arms if arm is not first]
        tested = [contrast for contrast in itertools.starmap(Contrast, pairs) if all(contrast.seeds)]
        for contrast, adjusted in zip(tested, stats.holm([one.p_value for one in tested]), strict=True):
            contrast.adjusted_p = adjusted
        found += tested
    return found


def _titles(groups: Sequence[Group]) -> Titles:
    """An evaluation's step limit is named if it cut a game of any group that has it."""
    titles = {(group, measure): measure for group in groups for measure in (LENGTH, TRAIN)}
    runs = [run for group in groups for run in group.runs]
    for measure in EVALUATED:
        cutting = {(run.protocol, run.eval_limit) for run in runs if run.evaluations[measure].cut_off}
        for group in groups:
            goals, limit = max(run.evaluations[measure].goals for run in group.runs), group.runs[0].eval_limit
            title = f"{measure} ({goals})" if goals else measure
            is_cut = limit and (group.protocol, limit) in cutting
            titles[group, measure] = f"{title}, cut at {limit:,} steps" if is_cut else title
    return titles


def _notes_on_seeds(group: Group) -> Iterator[str]:
    at, unit = group.horizon, group.protocol.unit_words
    if (games := group.runs[0].games) > 1:
        yield f"{group.label} trained one network on {games} games, and its {unit} count them all."
    if group.reach > at * (1 + SAME_BUDGET) > 0:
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
