"""Which game each actor plays, and the spaces that all of them share."""

import contextlib
from typing import Any, NamedTuple

import gymnasium as gym

from tf2rl_ports.envs.make import check_api, make_env, protocol_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.compatibility import differences
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.stages import SharedActions


class Survey(NamedTuple):
    spaces: Spaces
    protocol: dict[str, Any]
    """That of the first actor's game; and if there are several, each one's under "games"."""
    example: Any
    """An observation."""


def game_of(settings: ApexSettings, index: int) -> str:
    return settings.env[index % len(settings.env)]


def first_actors(settings: ApexSettings) -> dict[str, int]:
    """Each game of the list, with the first actor that plays it."""
    return {game: settings.env.index(game) for game in settings.env}


def survey(settings: ApexSettings) -> Survey:
    """Tries each game once, and refuses a set that one network cannot play."""
    found: dict[str, Survey] = {}
    for game in first_actors(settings):
        with contextlib.closing(_bare_env(settings, game)) as env:
            check_api(env)
            spaces = Spaces.of(env)
            spaces.require("apex", discrete=True)
            found[game] = Survey(spaces, protocol_of(env), env.reset(seed=0)[0])
    first = found[settings.env[0]]
    for game, other in found.items():
        if difference := differences(first.spaces, other.spaces).get("observation"):
            raise BadInput(f"One network cannot play both {settings.env[0]} and {game}: {difference}.")
    sizes = {game: other.spaces.action_size for game, other in found.items()}
    for index in range(max(settings.num_actors, len(settings.env))):
        game = game_of(settings, index)
        if (available := _available(settings, index) or 0) > sizes[game]:
            raise BadInput(
                f"apex.available_action is {available} for actor {index}; {game} has {sizes[game]} actions."
            )
    if len(found) > 1:
        games = {game: other.protocol for game, other in found.items()}
        ids = ", ".join(protocol["id"] for protocol in games.values())
        first = first._replace(protocol={**first.protocol, "id": ids, "games": games})
    num_actions = settings.num_actions or max(sizes.values())
    if _needs_sharing(settings, first.spaces, num_actions, 0):
        return first._replace(spaces=Spaces(first.spaces.observation, gym.spaces.Discrete(num_actions)))
    return first


def actors_env(settings: ApexSettings, index: int, num_actions: int, *, render: bool = False) -> gym.Env:
    env = _bare_env(settings, game_of(settings, index), render)
    spaces = Spaces.of(env)
    if _needs_sharing(settings, spaces, num_actions, index):
        return SharedActions(env, num_actions, _available(settings, index) or spaces.action_size)
    return env


def _needs_sharing(settings: ApexSettings, spaces: Spaces, num_actions: int, index: int) -> bool:
    return spaces.action_size != num_actions or _available(settings, index) not in (None, num_actions)


def _available(settings: ApexSettings, index: int) -> int | None:
    counts = settings.available_action
    return counts[index % len(counts)] if counts else None


def _bare_env(settings: ApexSettings, game: str, render: bool = False) -> gym.Env:
    return make_env(
        game,
        atari=settings.atari,
        wrappers=settings.wrappers,
        max_episode_steps=settings.max_episode_steps,
        render=render,
        handling=settings.env_handling,
    )
