"""What a run does about its environment at the start: compare it with a stored run's, and say how it is read."""

import contextlib
import dataclasses
import pickle
import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_ports.config import EnvSettings
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.upgrade import upgraded
from tf2rl_ports.envs.make import check_api
from tf2rl_ports.envs.names import registered_name
from tf2rl_ports.envs.normalizers import changes_observations
from tf2rl_ports.envs.reading import Handling, Observed, Reading, reading_of
from tf2rl_ports.envs.score import is_users
from tf2rl_ports.envs.sharing import all_layers_of
from tf2rl_ports.envs.spaces import Spaces, differences
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.run.checkpoints import Checkpoint
from tf2rl_ports.state.attributes import Attributes
from tf2rl_ports.training.saved import IMPORTED, find_policy

_DIM = 32
"""An image of bytes that stays below this holds codes, not brightness."""


def with_source_rules(config: Config) -> Config:
    """A warm start reads observations as its source did."""
    settings: Any = config.settings
    if not isinstance(config.settings, EnvSettings) or (settings.init_from or IMPORTED).startswith(IMPORTED):
        return config
    source = find_policy(settings.init_from.replace("{seed}", str(settings.seed)), settings.init_checkpoint)
    reading = Reading.of(network_spaces(Spaces.from_state(source.state["spaces"])).observation)
    handling = Handling(normalize_observations=any(field.normalize for field in reading.fields))
    rules = re.search(r"\.observation_rules = (\d)", upgraded(source.config_text))
    old = dataclasses.replace(handling, rules=int(rules[1]) if rules else 1)
    if reading_of(reading.source, old) == reading_of(reading.source, handling):
        return config
    return config.with_settings(observation_rules=old.rules)


def network_spaces(spaces: Spaces) -> Spaces:
    """Without the previous action, which Ape-X's policy may take beside the observation."""
    space = spaces.observation
    is_pair = isinstance(space, gym.spaces.Dict) and "observation" in space.spaces
    return dataclasses.replace(spaces, observation=space["observation"]) if is_pair else spaces


def require_same_environment(spaces: Spaces, protocol: dict, checkpoint: Checkpoint, record: dict) -> None:
    """For what no setting shows: how an instance was built, and its spaces."""
    built, built_now = record.get("environment", {}).get("options"), protocol.get("options")
    stored = Spaces.from_state(checkpoint.read("policy")["spaces"])
    changes = list(differences(network_spaces(stored), network_spaces(spaces)).values())
    if built and built_now and built != built_now:
        changes.insert(0, f"it was built with {built}, and this one with {built_now}")
    if changes:
        raise BadInput(
            f"The run's environment has changed: {'; '.join(changes)}. Put it back as it was, or start a new run "
            "in another folder."
        )


def warn_of_environment(config: Config, port: Any, protocol: dict[str, Any]) -> None:
    if not isinstance(config.settings, EnvSettings):
        return
    if "emulator" in protocol and (other := registered_name(protocol["name"])) != protocol["name"]:
        advice = f"This is the Atari game; for the other, give --env {other}"
        logger.warning("Two environments match %s. %s.", protocol["name"], advice)
    if "emulator" not in protocol or getattr(config.settings, "wrappers", None):
        with contextlib.closing(port.make_env(config.settings)) as env:
            for notice in notices_of(env, config.owner, config.is_older):
                logger.warning("%s", notice)


def notices_of(env: gym.Env, port: str, is_older: bool = False) -> Iterator[str]:
    """Of what a step shows: wrappers whose state does not reach everywhere, and images that belie their range.

    State that a resume would lose is refused, except in a run that an older release began, which must continue.
    """
    wrappers = [one for one in all_layers_of(env)[:-1] if is_users(one) and not hasattr(one, "carried_state")]
    env.reset(seed=0)
    before = [(_pickled(wrapper), Attributes(wrapper)) for wrapper in wrappers]
    seen = check_api(env)
    env.reset(seed=0)
    for wrapper, (then, attributes) in zip(wrappers, before, strict=True):
        changed = {name for name, value in _pickled(wrapper).items() if value != then.get(name)}
        if lost := sorted(changed - attributes.state().keys()):
            loss = (
                f"The wrapper {type(wrapper).__name__} keeps {', '.join(lost)}, which is no plain value, so a resume "
                "would lose it. Give the wrapper carried_state() and restore_carried_state(state)."
            )
            if not is_older:
                raise BadInput(loss)
            yield loss
        if changed and changes_observations(wrapper):
            yield (
                f"The wrapper {type(wrapper).__name__} changes observations, and its {', '.join(sorted(changed))} "
                f"starts afresh in each worker and evaluation. If it normalises, use {port}.normalize_observations."
            )
    if seen:
        yield from _range_notices(Reading.of(env.observation_space), np.reshape(seen, (len(seen), -1)), port)


def _pickled(wrapper: gym.Wrapper) -> dict[str, bytes]:
    found = {}
    for name, value in vars(wrapper).items():
        if not isinstance(value, gym.Env | gym.Space | gym.envs.registration.EnvSpec):
            with contextlib.suppress(Exception):
                found[name] = pickle.dumps(value)
    return found


def _range_notices(reading: Reading, seen: np.ndarray, port: str) -> Iterator[str]:
    ends = np.cumsum([reading.width_of(field) for field in reading.fields])
    for field, values in zip(reading.fields, np.split(seen, ends[:-1], axis=1), strict=True):
        reach = float(np.abs(np.ascontiguousarray(values).view(field.dtype)).max())
        dim = field.scale <= 1 / 255 and 0 < reach < _DIM
        bright = field.axes and reach * field.scale > _DIM
        if (dim or bright) and not (field.normalize or reading.chosen_scale):
            yield (
                f"The first values of {field.name} reach {reach:g}, which the network gets as "
                f"{reach * field.scale:.2g}. If that is typical, it will learn slowly: add "
                f"-p {port}.normalize_observations=True, or "
                f"-p {port}.observation_scale={1 / reach if dim else 1 / max(reach, 255):.3g}"
            )


def introduction(settings: Any, spaces: Spaces, model: Any) -> str:
    """One line. The network is described from its layers, so that a user's own is too."""
    reading = Reading.of(spaces.observation)
    is_own = getattr(settings, "network", None) or getattr(settings, "actor_network", None)
    if is_own and not (reading.packs or reading.chosen_scale):
        field = dataclasses.replace(reading.fields[0], scale=Reading.of(reading.source).fields[0].scale)
        reading = dataclasses.replace(reading, fields=(field,))
    seen = str(reading)
    for layer in () if isinstance(spaces.observation, Observed) else model.layers[1:2]:
        if type(layer).__name__ == "Rescaling" and (layer.scale, layer.offset) != (1 / 255, 0):
            white = layer.offset + 255 * layer.scale
            seen = seen.replace("divided by 255", f"scaled to [{layer.offset:g}, {white:.3g}]")
    ranks = [len(weight.shape) for weight in model.weights]
    kinds = {"convolution": sum(rank > 2 for rank in ranks), "dense layer": ranks.count(2)}
    counts = [f"{count} {kind}{'s' if count > 1 else ''}" for kind, count in kinds.items() if count]
    layers, size = " and ".join(counts), f"{model.count_params():,} weights"
    return f"Observations: {seen}. Network: {', '.join(filter(None, (layers, size)))}."
