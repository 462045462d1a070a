"""What an epoch adds to `episodes.csv`, to TensorBoard and to the origin's `training.log`."""

import collections
from typing import Any, NamedTuple

import numpy as np

from tf2rl_ports.envs.player import Game
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.rl.episode_steps import Steps
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State

_TAGS = {"loss": "train/policy_loss", "value_loss": "train/value_loss", "entropy": "train/entropy"}


class Episode(NamedTuple):
    """What a rank sends for each of its environments."""

    env_index: int
    steps: Steps
    games: list[Game]
    next_start: State
    """The environment, ready for the next epoch."""
    outcomes: tuple[Any, Any, float] = ((), (), 0.0)
    """The rewards, the values and the bootstrap, from which rank 0 remakes `steps` if it normalises rewards."""


class EpochLog:
    def __init__(self, settings: MpiPgSettings) -> None:
        self._settings = settings
        self.latest_scores: collections.deque[float] = collections.deque(maxlen=settings.episodes_per_epoch)

    def record(self, run: Run, episodes: list[Episode], metrics: dict[str, float]) -> None:
        """Counts the steps too. A subclass's further metrics keep their names."""
        for episode in episodes:
            run.agent_steps += len(episode.steps.action)
            for game in episode.games:
                run.record_game(game, worker=episode.env_index % self._settings.workers)
                self.latest_scores.append(game.score)
        score = float(np.mean(self.latest_scores)) if self.latest_scores else np.nan
        run.log(
            {"train/avg_reward": score, **{_TAGS.get(name, name): mean for name, mean in metrics.items()}}
        )
        log = run.logs.file("training.log")
        if run.updates % self._settings.report_interval == 0:
            log.line(f"Epoch: {run.updates}, Avg Reward: {score}")
