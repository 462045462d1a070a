"""Sorts runs into groups whose members differ only in seed and length, and groups into families."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tf2rl_ports.config.identity import identities
from tf2rl_ports.errors import BadInput
from tf2rl_ports.report.runs import EVAL, HELD_OUT, TRAIN, Run
from tf2rl_ports.training.presets import Preset, all_presets

UNSET = "(not set)"
LONGEST_LABEL = 90

Item = TypeVar("Item")
Labels = Mapping[Any, str]
"""New labels, by a group's own label, its preset's name, or a folder that holds all its runs."""


class Group:
    """`settings` is the identity that its runs share."""

    def __init__(self, runs: list[Run], settings: dict[str, str]) -> None:
        self.runs, self.settings = runs, settings
        self.protocol, self.port = runs[0].protocol, runs[0].port
        self.name = self.label = runs[0].name
        self.reach = max(run.progress for run in runs)
        """How far its furthest seed has come."""
        self.horizon = _horizon(runs)


def group_runs(runs: Iterable[Run], labels: Labels) -> list[Group]:
    ordered = sorted(runs, key=lambda run: (run.name, str(run.protocol), run.seed))
    identity = dict(zip(ordered, identities([run.config for run in ordered]), strict=True))
    alike = split_by(ordered, lambda run: (run.name, run.protocol, frozenset(identity[run].items())))
    groups = [group for seeds in alike for group in _by_goals(_without_copies(seeds), identity[seeds[0]])]
    _tell_apart(groups)
    _relabel(groups, labels)
    _tell_apart(groups)  # A label never pools unlike groups.
    return groups


def families(groups: Sequence[Group]) -> list[tuple[str, list[Group]]]:
    """The name of an original preset, with its groups and its siblings' on one protocol; its own come first."""
    presets, present = all_presets(), {(group.name, group.protocol) for group in groups}
    family = {}
    for group in groups:
        originals = _originals_of(presets[group.name], presets.values()) if group.name in presets else []
        beside = [name for name in originals if (name, group.protocol) in present]
        family[group] = (beside or originals or [group.name])[0]
    return [
        (family[members[0]], sorted(members, key=lambda group: group.name != family[group]))
        for members in split_by(groups, lambda group: (family[group], group.protocol))
    ]


def split_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Lists of items with equal keys, in order of first appearance."""
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def differences(groups: Sequence[Group]) -> dict[str, list[str]]:
    """For each setting on which the groups disagree, its value in each."""
    names = sorted({name for group in groups for name in group.settings})
    values = {name: [group.settings.get(name, UNSET) for group in groups] for name in names}
    return {name: row for name, row in values.items() if len(set(row)) > 1}


def _horizon(runs: Sequence[Run]) -> float:
    """Where a group is scored: the furthest point that all its finished seeds reached.

    While none has finished, all that have not failed decide, so that one early crash does not. A seed that
    stopped early holds no other back.
    """
    early = max((run.progress for run in runs if run.stopped_early), default=0)
    started = [run for run in runs if run.has_scores and not run.stopped_early]
    finished = [run for run in started if run.status == "finished"]
    sound = [run for run in started if run.status != "failed"]
    if early and not sound:
        return early
    return min((run.progress for run in finished or sound or started), default=0)


def _originals_of(preset: Preset, presets: Iterable[Preset]) -> list[str]:
    """The nearest first. A tuned preset belongs to the originals of its port on its environment."""
    originals = [other for other in presets if other.kind == "original"]
    if preset.kind == "tuned":
        kin = [one for one in originals if (one.port, one.environment) == (preset.port, preset.environment)]
    else:
        kin = [other for other in originals if other.corrected == preset.name]
    # Several originals can name one corrected preset: dqn/breakout and dqn/pong do.
    kin.sort(key=lambda other: (other.port != preset.port, not preset.name.startswith(other.name)))
    return [other.name for other in kin]


def _without_copies(runs: list[Run]) -> list[Run]:
    """A mirror, a backup or an exact repeat is no further seed. The copy that has come furthest counts."""
    kept: list[Run] = []
    for run in sorted(runs, key=lambda run: (run.seed, -run.progress)):
        returns, same_seed = run.episodes[TRAIN], [other for other in kept if other.seed == run.seed]
        if not any(np.array_equal(other.episodes[TRAIN][: returns.size], returns) for other in same_seed):
            kept.append(run)
    return kept


def _by_goals(runs: list[Run], settings: dict[str, str]) -> list[Group]:
    """Navigation's evaluation goals may change between attempts, so the logs decide which seeds played alike."""
    goals = {run: f"{run.evaluations[EVAL].goals} {run.evaluations[HELD_OUT].goals}".strip() for run in runs}
    if len({goals[run] for run in runs if run.was_evaluated}) < 2:
        return [Group(runs, settings)]
    return [
        Group(seeds, {**settings, "evaluation goals": goals[seeds[0]] or "those trained"})
        for seeds in split_by(runs, goals.get)
    ]


def _tell_apart(groups: Sequence[Group]) -> None:
    for namesakes in split_by(groups, lambda group: group.label):
        # The games of one run keep one label.
        variants = split_by(namesakes, lambda group: frozenset(group.settings.items()))
        if len(variants) > 1:
            for variant, detail in zip(variants, _details([games[0] for games in variants]), strict=True):
                for group in variant:
                    group.label += f" ({detail})"


def _details(variants: Sequence[Group]) -> list[str]:
    """What tells groups of one label apart: their presets, the settings that differ if that is brief, or a number."""
    if len({group.name for group in variants}) == len(variants):
        return [group.name for group in variants]
    differing, prefix = differences(variants), f"{variants[0].runs[0].owner}."
    # A part's parameters come and go with the part, and say nothing more.
    brief = {name: row for name, row in differing.items() if len(set(row) - {UNSET}) > 1}
    for shown in (brief, differing):
        details = [
            ", ".join(f"{name.removeprefix(prefix)}={row[index]}" for name, row in shown.items())
            for index in range(len(variants))
        ]
        longest = f"{variants[0].label} ({max(details, key=len)})"
        if len(set(details)) == len(details) and len(longest) <= LONGEST_LABEL:
            return details
    return [f"variant {number}" for number in range(1, len(variants) + 1)]


def _relabel(groups: Sequence[Group], labels: Labels) -> None:
    given: dict[Group, str] = {}
    for key, text in labels.items():
        name, folder = os.fspath(key), Path(key).expanduser().resolve()
        named = [group for group in groups if name in (group.label, group.name)] or [
            group
            for group in groups
            if all(run.folder.resolve().is_relative_to(folder) for run in group.runs)
        ]
        if not named:
            known = "".join(f"\n  {label}" for label in dict.fromkeys(group.label for group in groups))
            raise BadInput(f"--label: {name!r} is no folder that holds a whole group, nor one of:{known}")
        given |= {group: text for group in named if group not in given or name == group.label}
    for group, text in given.items():
        group.label = text
