"""Plays whole games with a policy, on an environment and random streams that training never touches."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.player import Game, Player
from tf2rl_ports.envs.spaces import Spaces, differences
from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.seeds import derived_seed, stream

if TYPE_CHECKING:
    from tf2rl_ports.policy.policy import Policy

Watch = Callable[[gym.Env], None]
"""Called at the start of each game and after each step: to film it, or to end it by raising."""


@dataclass
class Evaluation:
    """Raw whole-game returns. `cut_off` counts the games that reached `eval_max_steps`."""

    returns: list[float]
    lengths: list[int]
    cut_off: int = 0
    tasks: dict[str, "Evaluation"] = field(default_factory=dict)
    """The same games by task, for ports that have several."""
    agent_steps: int | None = field(default=None, kw_only=True, compare=False)
    """The step of the policy that played."""

    @property
    def games(self) -> dict[str, "Evaluation"]:
        """Empty, unless several different games were played: then each one's evaluation, by its name."""
        return {}

    @property
    def on_trained_tasks(self) -> "Evaluation":
        """Without held-out tasks, which must have no say in which policy is the best."""
        return self

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    def as_dict(self) -> dict[str, Any]:
        names = ("mean_return", "std_return", "mean_length", "returns", "lengths", "cut_off")
        tasks = {"tasks": {name: task.as_dict() for name, task in self.tasks.items()}} if self.tasks else {}
        return {**{name: getattr(self, name) for name in names}, **tasks}

    def summary(self) -> str:
        """One line."""
        cut = f", {self.cut_off} cut off" if self.cut_off else ""
        episodes = "episode" if len(self.returns) == 1 else "episodes"
        return (
            f"mean return {self.mean_return:.2f} (deviation {self.std_return:.2f}), "
            f"mean length {self.mean_length:.1f}, {len(self.returns)} {episodes}{cut}"
        )

    def text(self) -> str:
        """What `eval` prints."""
        return self.summary()


@dataclass
class SeveralGames(Evaluation):
    """Their scores have no common scale, so every mean is NaN, and null in JSON. The figures are in `games`."""

    mean_return = std_return = mean_length = math.nan

    @classmethod
    def of(cls, games: Mapping[str, Evaluation]) -> Evaluation:
        """A single game's evaluation comes back as it is."""
        parts = list(games.values())
        if len(parts) == 1:
            return parts[0]
        return cls(
            [value for part in parts for value in part.returns],
            [value for part in parts for value in part.lengths],
            sum(part.cut_off for part in parts),
            dict(games),
        )

    @property
    def games(self) -> dict[str, Evaluation]:
        return self.tasks

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | dict.fromkeys(("mean_return", "std_return", "mean_length"))

    def summary(self) -> str:
        return "; ".join(self.text().splitlines())

    def text(self) -> str:
        return "\n".join(f"{game}: {part.summary()}" for game, part in self.games.items())


def play_games(
    env: gym.Env, policy: "Policy", episodes: int, seed: int, max_steps: int, watch: Watch
) -> Evaluation:
    """Game k depends on `seed` and k alone."""
    if found := differences(policy.spaces, Spaces.of(env)):
        raise BadInput(f"This environment is not one that the policy can play: {'; '.join(found.values())}.")
    evaluation = Evaluation([], [])
    for episode in range(episodes):
        player, rng = Player(env, derived_seed(seed, "game", episode)), stream(seed, "actions", episode)
        games: list[Game] = []
        policy.reset()
        watch(env)
        while not games and player.game_length < max_steps:
            _, _, terminated, truncated = player.step(policy.draw(player.observation, rng))
            watch(env)
            if terminated or truncated:
                games = player.reset()
                policy.reset()
        score, length = games[0] if games else (player.game_score, player.game_length)
        evaluation.returns.append(score)
        evaluation.lengths.append(length)
        evaluation.cut_off += not games
    return evaluation
