"""The arms of a sweep: each preset with each combination of the varied settings."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tf2rl_ports.config.identity import identities
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.statements import Binding, Statement
from tf2rl_ports.errors import BadInput
from tf2rl_ports.experiments.grid import Vary, folder_name, read_axes
from tf2rl_ports.report.groups import split_by
from tf2rl_ports.training.configure import StrPath, Target, read_bindings, read_target
from tf2rl_ports.training.given_env import env_flags
from tf2rl_ports.training.registry import PORTS, owners_of

MAX_RUNS = 10_000


def read_presets(presets: Sequence[StrPath | type], trust: bool) -> dict[str, StrPath | type]:
    """Each under the name that its runs' folders begin with."""
    if not presets:
        raise BadInput("Name at least one preset; `tf2rl-ports list` shows them.")
    named: dict[str, StrPath | type] = {}
    for preset in presets:
        target = read_target(preset, trust=trust)
        name = f"{re.split('[:.]', target.port)[-1]}-{target.name}"
        if target.folder:
            raise BadInput(f"{preset} is a run. To train its settings on several seeds, give its config.gin.")
        if name in named:
            raise BadInput(f"{named[name]} and {preset} would train in the same folders. Rename or drop one.")
        named[name] = preset
    return named


def read_arms(
    presets: Mapping[str, StrPath | type],
    gin_files: Sequence[StrPath],
    bindings: Sequence[str],
    vary: Vary,
    seed_count: int,
    trust: bool,
) -> list[dict[str, Target]]:
    """Each preset's arms, by name. A binding under a port's name goes to that port alone."""
    axes = {axis[0].binding: axis for axis in read_axes(vary)}
    targets = {name: read_target(preset, gin_files, bindings, trust) for name, preset in presets.items()}
    owners = {name: set(owners_of(target.get_port())) for name, target in targets.items()}
    used = set.union(*owners.values())
    sources = {
        str(file): read_target(next(iter(presets.values())), [file], trust=trust).added for file in gin_files
    }
    sources |= {text: read_bindings([text]) for text in (*bindings, *axes)}
    for source, statements in sources.items():
        ports = set(map(_owner, statements)) & set(PORTS)
        if ports and not ports & used:
            raise BadInput(f"{source} is for {', '.join(sorted(ports))}, and none of the presets is.")
    grids, count = [], 0
    for name, target in targets.items():
        others = (used | set(PORTS)) - owners[name]
        own_axes = [axis for text, axis in axes.items() if _owner(sources[text][0]) not in others]
        count += seed_count * math.prod(map(len, own_axes))
        if count > MAX_RUNS:
            raise BadInput(
                f"That is {count:,} runs, and the limit is {MAX_RUNS:,}. Lower --seeds, or vary less."
            )
        grid, own = {}, [statement for statement in target.added if _owner(statement) not in others]
        for choices in itertools.product(*own_axes):
            added = [*own, *read_bindings([choice.binding for choice in choices])]
            grid[name + folder_name(choices, target.port)] = dataclasses.replace(target, added=added)
        grids.append(grid)
    return grids


def resolve_grid(grid: Mapping[str, Target], flags: Mapping[str, Any]) -> dict[str, Config]:
    """Checks each arm as `train` will. Refuses two that a report would take for seeds of one experiment."""
    of_env, given = env_flags(flags["env"], flags["env_kwargs"])
    configs = {}
    for name, target in grid.items():
        try:
            configs[name] = target.config({**flags, **of_env, "seed": 0}, objects=given)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from error
    identity = dict(zip(configs, identities([config.text() for config in configs.values()]), strict=True))
    for alike in split_by(configs, lambda name: frozenset(identity[name].items())):
        if len(alike) > 1:
            raise BadInput(
                f"{alike[0]} and {alike[1]} would compute the same. What is varied has no bearing on the "
                "result, or is overridden by a flag. For seeds and lengths, use --seeds and --steps."
            )
    return configs


def _owner(statement: Statement) -> str:
    return statement.owner if isinstance(statement, Binding) and statement.parameter else ""
