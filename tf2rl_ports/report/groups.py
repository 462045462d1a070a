"""Sorts runs into groups whose members differ only in seed and length, and names the groups."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tf2rl_ports.config.identity import identities
from tf2rl_ports.errors import BadInput
from tf2rl_ports.report.protocol import Protocol
from tf2rl_ports.report.runs import Run

UNSET = "(not set)"
LONGEST_LABEL = 90

Item = TypeVar("Item")
Labels = Mapping[Any, str]
"""New labels, by a group's own label, its preset's name, or a folder that holds all its runs."""


@dataclass(frozen=True, eq=False)
class Group:
    label: str
    runs: list[Run]
    settings: dict[str, str] = field(default_factory=dict)
    """The identity that its runs share."""

    @property
    def protocol(self) -> Protocol:
        return self.runs[0].protocol

    @property
    def port(self) -> str:
        return self.runs[0].port

    @property
    def reach(self) -> float:
        """How far its furthest seed has come."""
        return max(run.progress for run in self.runs)

    @property
    def name(self) -> str:
        return self.runs[0].name


def group_runs(runs: Iterable[Run], labels: Labels | None = None) -> list[Group]:
    ordered = sorted(runs, key=lambda run: (run.name, str(run.protocol), run.seed))
    identity = dict(zip(ordered, identities([run.config for run in ordered]), strict=True))
    alike = split_by(ordered, lambda run: (run.name, run.protocol, frozenset(identity[run].items())))
    groups = [Group(members[0].name, _without_copies(members), identity[members[0]]) for members in alike]
    groups = [part for group in groups for part in _by_goals(group)]
    return _relabelled(_told_apart(groups), labels or {})


def split_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Lists of items with equal keys, in order of first appearance."""
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def differences(settings: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """For each name on which the mappings disagree, its value in each."""
    names = sorted({name for mapping in settings for name in mapping})
    values = {name: [mapping.get(name, UNSET) for mapping in settings] for name in names}
    return {name: row for name, row in values.items() if len(set(row)) > 1}


def _without_copies(runs: list[Run]) -> list[Run]:
    """A mirror, a backup or an exact repeat is no further seed. The copy that has come furthest counts."""
    kept: list[Run] = []
    for run in sorted(runs, key=lambda run: (run.seed, -run.progress)):
        if not any(
            other.seed == run.seed and np.array_equal(other.returns[: run.returns.size], run.returns)
            for other in kept
        ):
            kept.append(run)
    return kept


def _by_goals(group: Group) -> list[Group]:
    """Navigation's evaluation goals may change between attempts, so the logs decide which seeds played alike."""
    goals = {run: f"{run.evaluations.goals} {run.held_out.goals}".strip() for run in group.runs}
    if len({goals[run] for run in group.runs if run.evaluations.at.size or run.held_out.at.size}) < 2:
        return [group]
    return [
        Group(group.label, runs, {**group.settings, "evaluation goals": goals[runs[0]] or "those trained"})
        for runs in split_by(group.runs, goals.get)
    ]


def _told_apart(groups: Sequence[Group]) -> list[Group]:
    """Adds to a shared label the settings that differ if that is brief, or else a number."""
    labelled: dict[Group, Group] = {}
    for namesakes in split_by(groups, lambda group: group.label):
        # The games of one run keep one label.
        variants = split_by(namesakes, lambda group: frozenset(group.settings.items()))
        for variant, label in zip(variants, _labels([variant[0] for variant in variants]), strict=True):
            labelled |= {group: dataclasses.replace(group, label=label) for group in variant}
    return [labelled[group] for group in groups]


def _labels(variants: Sequence[Group]) -> list[str]:
    shared, prefix = variants[0].label, f"{variants[0].runs[0].owner}."
    if len(variants) == 1:
        return [shared]
    if len({group.name for group in variants}) == len(variants):
        return [f"{shared} ({group.name})" for group in variants]
    differing = differences([group.settings for group in variants])
    # A part's parameters come and go with the part, and say nothing more.
    brief = {name: row for name, row in differing.items() if len(set(row) - {UNSET}) > 1}
    for shown in (brief, differing):
        details = [
            ", ".join(f"{name.removeprefix(prefix)}={row[index]}" for name, row in shown.items())
            for index in range(len(variants))
        ]
        labels = [f"{shared} ({detail})" for detail in details]
        if len(set(labels)) == len(labels) and max(map(len, labels)) <= LONGEST_LABEL:
            return labels
    return [f"{shared} (variant {number})" for number in range(1, len(variants) + 1)]


def _relabelled(groups: Sequence[Group], labels: Labels) -> list[Group]:
    """A label never pools: unlike groups that are given the same one are told apart again."""
    given: dict[Group, str] = {}
    for key, text in labels.items():
        name = os.fspath(key)
        named = [group for group in groups if name in (group.label, group.name)]
        named = named or [group for group in groups if _lies_in(group, Path(name).expanduser())]
        if not named:
            known = "".join(f"\n  {label}" for label in dict.fromkeys(group.label for group in groups))
            raise BadInput(f"--label: {name!r} is no folder that holds a whole group, nor one of:{known}")
        given |= {group: text for group in named if group not in given or name == group.label}
    return _told_apart([dataclasses.replace(group, label=given.get(group, group.label)) for group in groups])


def _lies_in(group: Group, folder: Path) -> bool:
    return all(run.folder.resolve().is_relative_to(folder.resolve()) for run in group.runs)
