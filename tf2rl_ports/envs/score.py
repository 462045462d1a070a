"""What is kept of an environment's layers: the raw score of whole games, and what outlives an episode."""

from collections import deque
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from tf2rl_ports.errors import RunFailure
from tf2rl_ports.state import State
from tf2rl_ports.state.attributes import Attributes


def as_number(reward: Any) -> float:
    """A reward may be any one number, in an array or a tensor too."""
    if type(reward) is float:
        return reward
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError) as error:
        raise RunFailure(
            f"A reward must be one number, and the environment gave {reward!r}. To make one of several, wrap it "
            "in gymnasium's TransformReward."
        ) from error


class Scored(gym.Wrapper):
    """Lies beneath every stage that splits episodes or alters rewards."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.finished_scores: list[float] = []
        self.steps = 0
        self.steps_at_reset = 0
        self._in_game = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        # A wrapper above may have ended the game, with a time limit for one.
        self._finish_game()
        self.steps_at_reset = self.steps
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        reward: Any
        observation, reward, terminated, truncated, info = self.env.step(action)
        # Where there are several, a wrapper above may yet make one number of them.
        reward = as_number(reward) if type(reward) is float or np.size(reward) == 1 else reward
        self.score += reward if type(reward) is float else float(np.sum(reward))
        self.steps += 1
        self._in_game = True
        if terminated or truncated:
            self._finish_game()
        return observation, reward, terminated, truncated, info

    def _finish_game(self) -> None:
        if self._in_game:
            self.finished_scores.append(self.score)
        self.score, self._in_game = 0.0, False


def layers_of(env: gym.Env) -> Iterator[gym.Env]:
    """An environment's wrappers from the outermost in, and then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def is_users(layer: gym.Env) -> bool:
    return not type(layer).__module__.startswith(("gymnasium.", "tf2rl_ports."))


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
