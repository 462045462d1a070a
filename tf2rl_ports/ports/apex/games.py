"""Which game each actor plays, and the spaces that all of them share."""

import contextlib
from typing import Any

import gymnasium as gym

from tf2rl_ports.envs.make import check_api, protocol_of
from tf2rl_ports.envs.spaces import Spaces, differences
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.training.gym_port import factory_of


def game_of(settings: ApexSettings, index: int) -> str:
    return settings.env[index % len(settings.env)]


def first_actors(settings: ApexSettings) -> dict[str, int]:
    """Each game of the list, with the first actor that plays it."""
    return {game: settings.env.index(game) for game in settings.env}


def survey(settings: ApexSettings) -> tuple[Spaces, dict[str, Any]]:
    """Tries each game once, and refuses a set that one network cannot play.

    The protocol is that of the first actor's game; and if there are several, it has each one's under "games".
    """
    spaces, protocols, first = dict[str, Spaces](), {}, settings.env[0]
    for game in first_actors(settings):
        with contextlib.closing(factory_of(settings, game)()) as env:
            check_api(env)
            spaces[game], protocols[game] = Spaces.of(env), protocol_of(env)
        spaces[game].require("apex", discrete=True)
        if difference := differences(spaces[first], spaces[game]).get("observation"):
            raise BadInput(f"One network cannot play both {first} and {game}: {difference}.")
    sizes = {game: each.action_size for game, each in spaces.items()}
    for index in range(max(settings.num_actors, len(settings.env))):
        game = game_of(settings, index)
        if (available := _available(settings, index) or 0) > sizes[game]:
            raise BadInput(
                f"apex.available_action is {available} for actor {index}; {game} has {sizes[game]} actions."
            )
    protocol, num_actions = protocols[first], settings.num_actions or max(sizes.values())
    if len(protocols) > 1:
        ids = ", ".join(each["id"] for each in protocols.values())
        protocol = {**protocol, "id": ids, "games": protocols}
    if _needs_sharing(settings, spaces[first], num_actions, 0):
        return Spaces(spaces[first].observation, gym.spaces.Discrete(num_actions)), protocol
    return spaces[first], protocol


def actors_env(settings: ApexSettings, index: int, num_actions: int, *, render: bool = False) -> gym.Env:
    """It offers all the network's actions, and plays each modulo the number that its game has."""
    env = factory_of(settings, game_of(settings, index))(render=render)
    spaces = Spaces.of(env)
    if not _needs_sharing(settings, spaces, num_actions, index):
        return env
    available, offered = _available(settings, index) or spaces.action_size, gym.spaces.Discrete(num_actions)
    return gym.wrappers.TransformAction(env, lambda action: spaces.to_env(action % available), offered)


def _needs_sharing(settings: ApexSettings, spaces: Spaces, num_actions: int, index: int) -> bool:
    return spaces.action_size != num_actions or _available(settings, index) not in (None, num_actions)


def _available(settings: ApexSettings, index: int) -> int | None:
    counts = settings.available_action
    return counts[index % len(counts)] if counts else None
