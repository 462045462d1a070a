"""What an environment carries from one episode to the next, which a replay must start from."""

from collections import deque
from typing import Any

import gymnasium as gym

from tf2rl_ports.envs.score import is_users, layers_of
from tf2rl_ports.state import State
from tf2rl_ports.state.attributes import Attributes


class Carryover:
    """The `carried_state()` of each layer that has one, and the plain attributes of a user's other wrappers."""

    def __init__(self, env: gym.Env) -> None:
        layers: list[Any] = list(layers_of(env))
        self._carriers = [layer for layer in layers if hasattr(type(layer), "carried_state")]
        self._wrappers = [layer for layer in layers[:-1] if is_users(layer) and layer not in self._carriers]
        self._attributes = {
            f"{index} {type(each).__name__}": Attributes(each) for index, each in enumerate(self._wrappers)
        }

    @property
    def size(self) -> int:
        """Roughly how many items `state` has to copy."""
        values = (value for wrapper in self._wrappers for value in vars(wrapper).values())
        return sum(len(value) for value in values if isinstance(value, list | dict | set | deque))

    def state(self) -> list[State]:
        states = [layer.carried_state() for layer in self._carriers]
        if self._attributes:
            states.append({name: each.state() for name, each in self._attributes.items()})
        return states

    def restore(self, states: list[State]) -> None:
        for layer, state in zip(self._carriers, states[: len(self._carriers)], strict=True):
            layer.restore_carried_state(state)
        for by_wrapper in states[len(self._carriers) :]:
            for name in by_wrapper.keys() & self._attributes.keys():
                self._attributes[name].restore(by_wrapper[name])
