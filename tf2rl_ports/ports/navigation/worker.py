"""What the training loop asks of a thread of either port."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tf2rl_ports.envs.player import Game, Player
from tf2rl_ports.state import State

T = TypeVar("T")


class Cycle(NamedTuple):
    agent_steps: int
    updates: int
    episodes: list[Game]
    """The episode that the cycle ended, if any."""
    max_value: float | None = None
    """The largest value that nav_a3c's critic gave during that episode."""


class Worker(Protocol):
    def cycle(self, learning_rate: float, global_step: int) -> Cycle:
        """Plays one rollout with the newest global weights, and applies what it learnt to them."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def once_per_history(player: Player, forward: Callable[[np.ndarray], T]) -> Callable[[], T]:
    """`forward` of the player's history, for one rollout. A history that a collision repeats is free."""
    known: dict[bytes, T] = {}

    def current() -> T:
        if (frames := player.info["frames"].tobytes()) not in known:
            known[frames] = forward(player.observation["history"])
        return known[frames]

    return current
