"""Turns the names that users and the originals give to environments into today's."""

import functools
import re

import gymnasium as gym
from ale_py import roms
from gymnasium.envs.registration import EnvSpec, get_env_id

from tf2rl_ports.errors import logger

_ATARI_ID = re.compile(r"(?:ale/)?(\w+?)(?:deterministic|noframeskip)?(-v[045])?", re.IGNORECASE)
_ID = re.compile(r"(?P<name>.+?)(?:-v(?P<version>\d{1,4}))?", re.IGNORECASE | re.DOTALL)


@functools.cache
def atari_roms() -> dict[str, str]:
    """ale-py's ROM id for each game's name, such as `space_invaders` for `SpaceInvaders`."""
    return {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}


def canonical_name(given: str) -> str:
    """An Atari game's bare name, or a registered id. Imports nothing: other names come back unchanged."""
    if given in usable_specs():
        return given
    if atari := _ATARI_ID.fullmatch(given):
        games = {game.lower(): game for game in atari_roms()}
        if game := games.get(atari[1].lower().replace("_", "")):
            if atari[2] and atari[2].lower() != "-v5":
                logger.info("%s is played as ALE/%s-v5, with the preset's emulator options.", given, game)
            return game
    return registered_name(given)


def registered_name(given: str) -> str:
    """The registered id for a name in any case, with no version or with a retired one; else the name itself."""
    specs, parts = usable_specs(), _ID.fullmatch(given)
    if given in specs or parts is None:
        return given
    name = parts["name"].lower()
    family = sorted(
        (spec.version or 0, spec.id)
        for spec in specs.values()
        if name == get_env_id(spec.namespace, spec.name, None).lower()
        or (spec.namespace == "tf2rl_ports" and name == spec.name.lower())
    )
    if family and parts["version"] is None:
        return family[-1][1]
    for version, successor in family:
        if version >= int(parts["version"]):
            if version > int(parts["version"]):
                logger.info("%s is retired: using its successor, %s.", given, successor)
            return successor
    return given


def usable_specs() -> dict[str, EnvSpec]:
    """Leaves out ale-py's ids, since we set the emulator up ourselves, and the stubs of retired ids."""
    return {
        name: spec
        for name, spec in gym.registry.items()
        if "ale_py" not in str(spec.entry_point)
        and getattr(spec.entry_point, "__module__", "") != "gymnasium.envs"
    }
