"""Several environments that step together. They are reset here, so that no transition spans two episodes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.player import Game, Player
from tf2rl_ports.state import State


class Steps(NamedTuple):
    """One step of each environment. Where an episode ended, the observation is the next episode's first."""

    observations: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    cut_short: dict[int, np.ndarray]
    """The last observation of each episode that was truncated and not terminated, by environment."""
    games: dict[int, Game]


class Vector(Protocol):
    def observations(self) -> np.ndarray: ...

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = ...) -> Steps: ...

    def state(self) -> list[State]: ...

    def restore(self, states: Sequence[State]) -> list[bool]: ...

    def close(self) -> None: ...


class Players:
    """A `Vector` in this process: one environment for each seed."""

    def __init__(self, make_env: Callable[[], gym.Env], seeds: Sequence[int]) -> None:
        self.players = [Player(make_env(), seed) for seed in seeds]

    def observations(self) -> np.ndarray:
        return np.array([player.observation for player in self.players])

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = lambda: None) -> Steps:
        rewards, ended, cut_short = [], [], {}
        games: dict[int, Game] = {}
        for index, (player, action) in enumerate(zip(self.players, actions, strict=True)):
            observation, reward, terminated, truncated = player.step(action)
            on_progress()
            rewards.append(reward)
            ended.append(terminated or truncated)
            if truncated and not terminated:
                cut_short[index] = observation
            if ended[-1]:
                games.update((index, game) for game in player.reset())
        return Steps(self.observations(), np.array(rewards), np.array(ended), cut_short, games)

    def state(self) -> list[State]:
        return [player.state() for player in self.players]

    def restore(self, states: Sequence[State]) -> list[bool]:
        return [player.restore(state) for player, state in zip(self.players, states, strict=True)]

    def close(self) -> None:
        for player in self.players:
            player.close()
