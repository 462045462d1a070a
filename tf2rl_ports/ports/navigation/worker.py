"""A worker plays one task. It has an agent, an environment and a random stream of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.envs.player import Game, Player
from tf2rl_ports.ports.navigation.scenes.scene import Scene
from tf2rl_ports.ports.navigation.settings import NavigationSettings
from tf2rl_ports.state import State

A = TypeVar("A", bound=Agent)
S = TypeVar("S", bound=NavigationSettings)

Synchronized = Callable[[], AbstractContextManager[None]]
"""In the block, an agent computes with the global weights as they were at its start, and updates those."""


class Cycle(NamedTuple):
    agent_steps: int
    metrics: list[dict[str, float]]
    """Those of each update."""
    episodes: list[Game]
    """The episode that the cycle ended, if any."""
    max_value: float | None = None
    """The largest value that nav_a3c's critic gave during that episode."""


class Worker(ABC, Generic[A, S]):
    def __init__(
        self,
        agent: A,
        synchronized: Synchronized,
        player: Player,
        scene: Scene,
        rng: np.random.Generator,
        settings: S,
    ) -> None:
        self.agent, self.synchronized, self.settings = agent, synchronized, settings
        self.player, self.scene, self.rng = player, scene, rng

    @abstractmethod
    def cycle(self, global_step: int) -> Cycle:
        """Plays one rollout with the newest global weights, and applies what it learnt to them."""

    def next_episode(self) -> list[Game]:
        self.agent.reset()
        return self.player.reset()

    def state(self) -> State:
        return {"player": self.player.state(), "rng": self.rng.bit_generator.state}

    def restore(self, state: State) -> None:
        self.player.restore(state["player"])
        self.rng.bit_generator.state = state["rng"]
