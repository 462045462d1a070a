"""What an agent sees and does, apart from any environment, so that a policy loads without building one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tf2rl_ports.errors import BadInput
from tf2rl_ports.state import State


@dataclass(frozen=True)
class Spaces:
    """Observations are uint8 or float32. Agents number discrete actions from 0, and give continuous ones as
    a flat vector in [-1, 1]; `to_env` is the one place where either becomes the environment's action."""

    observation: Any
    action: Any

    @classmethod
    def of(cls, env: gym.Env) -> "Spaces":
        return cls(_as_agents_see(env.observation_space), env.action_space)

    @cached_property
    def discrete(self) -> bool:
        return isinstance(self.action, Discrete)

    @cached_property
    def action_size(self) -> int:
        """The number of discrete actions, or of continuous dimensions."""
        return int(self.action.n) if self.discrete else int(np.prod(self.action.shape))

    @cached_property
    def action_scaling(self) -> tuple[Any, Any]:
        """Offset and scale, per dimension. A dimension without two bounds is left as it is."""
        if self.discrete:
            return int(self.action.start), 1
        bounded = (self.action.bounded_below & self.action.bounded_above).ravel()
        low = np.where(bounded, self.action.low.ravel(), -1.0).astype(np.float64)
        high = np.where(bounded, self.action.high.ravel(), 1.0).astype(np.float64)
        return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)

    def to_env(self, action: Any) -> Any:
        offset, scale = self.action_scaling
        if self.discrete:
            return int(action) + offset
        return (offset + scale * action).astype(self.action.dtype).reshape(self.action.shape)

    def require(self, port: str, *, discrete: bool = False, continuous: bool = False) -> None:
        """Refuses spaces that the port cannot learn in."""
        if not isinstance(self.observation, Box) or not self.observation.shape:
            raise BadInput(
                f"{port} needs Box observations, and this environment has {self.observation}. To make one "
                f'vector of them, add: -p "{port}.wrappers = [@flatten_observation]"'
            )
        is_continuous = isinstance(self.action, Box) and np.issubdtype(self.action.dtype, np.floating)
        if not ((discrete and self.discrete) or (continuous and is_continuous)):
            wanted = " or ".join(["Discrete"] * discrete + ["continuous Box"] * continuous)
            other = " Try dqn." if self.discrete else " Try ddpg." if is_continuous else ""
            raise BadInput(f"{port} needs {wanted} actions, and this environment has {self.action}.{other}")

    def state(self) -> State:
        return {"observation": _describe(self.observation), "action": _describe(self.action)}

    @classmethod
    def from_state(cls, state: State) -> "Spaces":
        return cls(_rebuild(state["observation"]), _rebuild(state["action"]))


def _as_agents_see(space: gym.Space) -> gym.Space:
    if isinstance(space, Box) and space.dtype not in (np.uint8, np.float32):
        with np.errstate(over="ignore"):
            return Box(space.low.astype(np.float32), space.high.astype(np.float32), dtype=np.float32)
    return space


def _describe(space: gym.Space) -> State:
    if isinstance(space, Dict):
        return {"dict": {key: _describe(part) for key, part in space.items()}}
    if isinstance(space, Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    assert isinstance(space, Box)
    return {"low": space.low, "high": space.high}


def _rebuild(state: State) -> gym.Space:
    if "dict" in state:
        return Dict({key: _rebuild(part) for key, part in state["dict"].items()})
    if "n" in state:
        return Discrete(state["n"], start=state["start"])
    return Box(state["low"], state["high"], dtype=state["low"].dtype)
