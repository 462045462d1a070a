"""The arms of a sweep: each preset with each combination of the varied settings."""

import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tf2rl_ports.config.identity import identities
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.statements import Binding, Statement, gin_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.report.groups import split_by
from tf2rl_ports.training.configure import StrPath, Target, listed, read_bindings, read_gin_file, read_target
from tf2rl_ports.training.registry import PORTS, owners_of

Vary = str | Sequence[str] | Mapping[str, Iterable[Any]]

MAX_RUNS = 10_000
LONGEST_NAME = 120


def read_presets(presets: Any, trust: bool) -> dict[str, Target]:
    """Each under the name that its runs' folders begin with."""
    named: dict[str, Target] = {}
    for preset in listed(presets):
        target = read_target(preset, trust=trust)
        if target.folder:
            raise BadInput(f"{preset} is a run. To train its settings on several seeds, give its config.gin.")
        if named.setdefault(target.folder_name, target) is not target:
            raise BadInput(f"{preset} would train in the same folders as another. Rename or drop one.")
    if not named:
        raise BadInput("Name at least one preset; `tf2rl-ports list` shows them.")
    return named


def read_axes(vary: Vary) -> list[list[Binding]]:
    """A binding for each value of each setting. They are sorted, so that the flags' order renames no folder."""
    if isinstance(vary, Mapping):
        vary = [f"{setting}={_as_written(values)}" for setting, values in vary.items()]
    axes: dict[str, list[Binding]] = {}
    for text in listed(vary):
        usage = f'--vary takes a setting and a list of values, as "dqn.n_step=[1, 3]"; not {text!r}.'
        try:
            (binding,) = read_bindings(text)
        except ValueError as error:
            raise BadInput(f"{usage} {error}" if isinstance(error, BadInput) else usage) from error
        if not (isinstance(binding, Binding) and isinstance(binding.value, list | tuple) and binding.value):
            raise BadInput(usage)
        if binding.name in axes:
            raise BadInput(f"--vary names {binding.name} twice. Give all its values in one list.")
        if len(set(map(repr, binding.value))) < len(binding.value):
            raise BadInput(f"--vary lists a value of {binding.name} twice: {gin_text(binding.value)}.")
        axes[binding.name] = [dataclasses.replace(binding, value=value) for value in binding.value]
    return [axes[name] for name in sorted(axes)]


def read_arms(
    targets: Mapping[str, Target],
    gin_files: Sequence[StrPath],
    bindings: Sequence[str],
    vary: Vary,
    seeds: int,
) -> Iterator[dict[str, Target]]:
    """Each preset's arms, by name. A binding under a port's name goes to that port alone."""
    axes = read_axes(vary)
    sources: list[tuple[StrPath, Sequence[Statement]]] = [(file, read_gin_file(file)) for file in gin_files]
    sources += [(text, read_bindings(text)) for text in bindings]
    given = [each for _, statements in sources for each in statements]
    owners = {
        name: set(owners_of(dataclasses.replace(target, added=given).get_port()))
        for name, target in targets.items()
    }
    used, runs = set.union(*owners.values()), 0
    sources += [(axis[0].name, axis) for axis in axes]
    for source, statements in sources:
        ports = set(map(_owner, statements)) & set(PORTS)
        if ports and not ports & used:
            raise BadInput(f"{source} is for {', '.join(sorted(ports))}, and none of the presets is.")
    for name, target in targets.items():
        others = (used | set(PORTS)) - owners[name]
        added = [each for each in given if _owner(each) not in others]
        own_axes = [axis for axis in axes if _owner(axis[0]) not in others]
        if (runs := runs + seeds * math.prod(map(len, own_axes))) > MAX_RUNS:
            raise BadInput(f"That is {runs:,} runs, and the limit is {MAX_RUNS:,}. Lower --seeds or --vary.")
        yield {
            name + folder_name(choices, target.port): dataclasses.replace(target, added=[*added, *choices])
            for choices in itertools.product(*own_axes)
        }


def resolve_arms(arms: Mapping[str, Target], flags: Mapping[str, Any]) -> dict[str, Config]:
    """Checks each arm as `train` will. Refuses two that a report would take for seeds of one experiment."""
    configs = {}
    for name, target in arms.items():
        try:
            configs[name] = target.config({**flags, "seed": 0})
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


def folder_name(choices: Sequence[Binding], port: str) -> str:
    """Such as "-double_q=True-n_step=3". Where characters are lost, a hash keeps names apart."""
    exact = "".join(
        f"-{one.name.removeprefix(f'{port}.')}={gin_text(one.value, tuples=True)}" for one in choices
    )
    plain = re.sub(r"[@'\[\]() ]", "", exact)
    safe = re.sub(r"[^\w=.,+-]", "_", plain, flags=re.ASCII)[:LONGEST_NAME]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def _as_written(value: Any) -> str:
    """A string that begins with @ or % is a reference or a macro, as in gin."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return value if value.startswith(("@", "%")) else repr(value)
    if isinstance(value, Iterable) and not isinstance(value, dict | bytes):
        items = "".join(f"{_as_written(item)}, " for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    return repr(value)


def _owner(statement: Statement) -> str:
    return statement.owner if isinstance(statement, Binding) and statement.parameter else ""
