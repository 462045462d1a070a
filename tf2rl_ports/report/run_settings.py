"""What a run's `config.gin` says about the game that it played. The file is only ever parsed as data."""

import ast
import re
from collections.abc import Mapping

from tf2rl_ports.report.protocol import without_version

# Scores are kept beneath every wrapper, so these change only what the agent is shown or taught.
HARMLESS_WRAPPERS = {"flatten_observation", "flatten_action", "enumerate_actions", "penalise_last_step"}
NAVIGATION_REWARDS = {"reward_goal": "10.0", "reward_collision": "-0.1", "reward_move": "-0.01"}
_EMPTY = ("{}", "None")
_NO_LITERAL = (AttributeError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError)


def parse_settings(config: str) -> dict[str, str]:
    """The bindings of a run's config.gin, with their values left as text."""
    bindings = (line.partition("=") for line in config.splitlines() if not line.lstrip().startswith("#"))
    return {name.strip(): value.strip() for name, equals, value in bindings if equals}


def owner_of(settings: Mapping[str, str], port: str) -> str:
    """The prefix of the port's own settings, which for a port from outside the package is not its name."""
    owners = [name.removesuffix(".seed") for name in settings if name.endswith(".seed")]
    return port if port in owners or not owners else owners[0]


def goals_of(tasks: str) -> dict[str, list[int]]:
    """Navigation's `tasks`, in order; empty for anything else."""
    try:
        return {scene: sorted(goals) for scene, goals in sorted(ast.literal_eval(tasks).items())}
    except _NO_LITERAL:
        return {}


def changes_to_game(
    settings: Mapping[str, str], owner: str, game: str, name: str, trust_wrappers: bool
) -> list[str]:
    """Whatever may make the environment another game than `name`. `game` is one of a list of several, or empty.

    Nobody can tell what a user's wrapper or factory does, so each counts unless it is trusted.
    """
    options = settings.get(f"{owner}.env_kwargs", "{}")
    changes = [] if options in _EMPTY else [f"options {_in_order(options)}"]
    given = game or settings.get(f"{owner}.env_name", settings.get(f"{owner}.env", "")).strip("[(',)]")
    if ":" in given and _bare(given) != _bare(name) and not trust_wrappers:
        changes.append(f"made by {given}")
    wrappers = re.findall(r"@([\w./:]+)", "" if trust_wrappers else settings.get(f"{owner}.wrappers", ""))
    for wrapper in wrappers:
        if wrapper not in HARMLESS_WRAPPERS:
            bound = (key for key in sorted(settings) if key.rpartition(".")[0] == wrapper)
            parameters = ", ".join(f"{key.rpartition('.')[2]}={settings[key]}" for key in bound)
            changes.append(f"wrapper {wrapper}({parameters})" if parameters else f"wrapper {wrapper}")
    if f"{owner}.tasks" in settings:
        rewards = {name: settings.get(f"{owner}.{name}", usual) for name, usual in NAVIGATION_REWARDS.items()}
        changes += [f"{name}={value}" for name, value in rewards.items() if value != NAVIGATION_REWARDS[name]]
    return changes


def _bare(name: str) -> str:
    return without_version(re.split("[:/]", name)[-1]).lower()


def _in_order(options: str) -> str:
    try:
        return repr(dict(sorted(ast.literal_eval(options).items())))
    except _NO_LITERAL:
        return options
