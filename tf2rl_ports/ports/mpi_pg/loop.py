"""The epochs: every rank plays its share of the episodes, then rank 0 gathers them, updates and broadcasts."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_ports.agents.policy_gradient import PolicyGradient, Steps, joined
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.player import Game, Player
from tf2rl_ports.loops.base import EvaluationSchedule, Loop, Stopped
from tf2rl_ports.policy.policy import own_action
from tf2rl_ports.ports.mpi_pg.mpi import ranks
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.rl.transitions import AgentActions
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State

_TAGS = {"loss": "train/policy_loss", "value_loss": "train/value_loss", "entropy": "train/entropy"}


class PlayedEpisode(NamedTuple):
    """What a rank sends for each of its environments."""

    env_index: int
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    values: np.ndarray
    bootstrap: float
    games: list[Game]
    next_start: State
    """The environment, ready for the next epoch."""


class Sampler:
    """One rank's environments. Each has its own random numbers, whichever rank plays it."""

    def __init__(
        self, settings: MpiPgSettings, rank: int, make_env: Callable[[], gym.Env], agent: PolicyGradient
    ) -> None:
        self._settings, self._rank, self._make_env, self.agent = settings, rank, make_env, agent
        self._players: dict[int, Player] = {}
        suits = agent.use_xla and not agent.devices.on_gpu
        self._numpy_network = NumpyNetwork.for_agent(agent) if suits else None

    def open(self, starts: Mapping[str, State], each_env: Callable[[], None]) -> None:
        """Builds the environments. `starts` has the `next_start` of those that have played before."""
        for index in self._settings.envs_of(self._rank):
            self._players[index] = Player(self._make_env(), derived_seed(self._settings.seed, "env", index))
            if str(index) in starts:
                self._players[index].restore(starts[str(index)])
            each_env()

    def play(self, epoch: int, each_step: Callable[[], None]) -> list[PlayedEpisode]:
        """One episode in each environment, side by side."""
        agent, seed, players = self.agent, self._settings.seed, self._players
        agent.reset()
        if self._numpy_network:
            self._numpy_network.read_weights()
        agent.numpy_network = self._numpy_network
        rng, own_rngs = stream(seed, "actions", epoch), None
        if agent.acts_in_python:
            own_rngs = {index: stream(seed, "actions", epoch, index) for index in players}
        # Every rank draws for all environments, so that the draws do not depend on how many ranks there are.
        logits = np.zeros((self._settings.episodes_per_epoch, agent.distribution.width))
        playing: dict[int, list[tuple]] = {index: [] for index in players}
        episodes = []
        while indices := list(playing):
            observations = [players[index].observation for index in indices]
            logits[indices], values, _ = agent.forward(np.array(observations), agent.memory)
            drawn = agent.distribution.sample(logits, rng).tolist()
            for index, observation, value in zip(indices, observations, values.tolist(), strict=True):
                action = own_action(agent, observation, own_rngs[index]) if own_rngs else drawn[index]
                _, reward, terminated, truncated = players[index].step(action)
                playing[index].append((observation, action, reward, value))
                if terminated or truncated:
                    episodes.append(self._finish(index, playing.pop(index), terminated))
                each_step()
        agent.numpy_network = None
        return episodes

    def close(self) -> None:
        for player in self._players.values():
            player.close()

    def _finish(self, index: int, rows: list[tuple], terminated: bool) -> PlayedEpisode:
        player, bootstrap = self._players[index], 0.0
        if not (terminated or self._settings.timeout_is_terminal):
            (bootstrap,) = self.agent.forward(player.observation[None], self.agent.memory)[1]
        observations, actions, rewards, values = map(np.array, zip(*rows, strict=True))
        games = player.reset()
        return PlayedEpisode(index, observations, actions, rewards, values, bootstrap, games, player.state())


class EpochLoop(Loop):
    """Rank 0. A signal drops the epoch under way, and leaves no trace of it."""

    agent: PolicyGradient
    saved = ("starts", "latest_scores", "reward_normalizer")

    def __init__(
        self,
        settings: MpiPgSettings,
        sampler: Sampler,
        others: ranks.Others,
        reward_normalizer: RewardNormalizer | None,
    ) -> None:
        episodes = settings.num_eval_episodes
        super().__init__(sampler.agent, EvaluationSchedule(settings.eval_interval, episodes, episodes))
        self.settings, self._sampler, self._others = settings, sampler, others
        self.reward_normalizer, self.starts = reward_normalizer, dict[str, State]()
        self.latest_scores: collections.deque[float] = collections.deque(maxlen=settings.episodes_per_epoch)

    def advance(self, run: Run) -> None:
        """One epoch."""
        epoch, variables = run.updates + 1, self.agent.holdings.acting_variables()
        check = functools.partial(self._check, run)
        values, before = weights.values_of(variables), self.state()
        try:
            self._others.broadcast((epoch, values), check)
            episodes = self._sampler.play(epoch, check) + self._others.gather(check)
            episodes.sort(key=lambda episode: episode.env_index)
            metrics = self.agent.update(self._batch_of(episodes))
        except Stopped:
            weights.restore(variables, values)  # Earlier chunks have moved any batch statistics.
            self.restore(before)
            return
        run.updates = epoch
        self.starts |= {str(episode.env_index): episode.next_start for episode in episodes}
        self._record(run, episodes, metrics)

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        check = functools.partial(self._check, run)
        self.agent.updates, self.agent.between_chunks = run.updates, check
        with contextlib.suppress(Stopped):
            self._others.broadcast(self.starts, check)
            self._sampler.open(self.starts, check)
        yield

    def is_finished(self, run: Run) -> bool:
        return run.updates >= self.settings.epochs

    def close(self) -> None:
        self._sampler.close()

    def _batch_of(self, episodes: list[PlayedEpisode]) -> Steps:
        """If rewards are normalised, the whole epoch's get one scale, which already counts them."""
        if normalizer := self.reward_normalizer:
            for episode in episodes:
                normalizer.include_episode(episode.rewards)
            episodes = [episode._replace(rewards=normalizer.scaled(episode.rewards)) for episode in episodes]
        batch = joined([self.agent.steps_of(*episode[1:6]) for episode in episodes])
        return batch._replace(action=batch.action.view(AgentActions))

    def _record(self, run: Run, episodes: list[PlayedEpisode], metrics: dict[str, float]) -> None:
        """Counts the steps, and writes the logs. A subclass's further metrics keep their names."""
        for episode in episodes:
            run.agent_steps += len(episode.actions)
            for game in episode.games:
                run.record_game(game, worker=episode.env_index % self.settings.workers)
                self.latest_scores.append(game.score)
        score = float(np.mean(self.latest_scores)) if self.latest_scores else np.nan
        run.log({"train/avg_reward": score} | {_TAGS.get(name, name): mean for name, mean in metrics.items()})
        log = run.logs.file("training.log")
        if run.updates % self.settings.report_interval == 0:
            log.line(f"Epoch: {run.updates}, Avg Reward: {score}")

    def _check(self, run: Run) -> None:
        """Raises on a signal, or on another rank's error."""
        if not run.alive():
            raise Stopped
        self._others.check()


def play_for(leader: ranks.Leader, sampler: Sampler) -> None:
    """The loop of every other rank. In place of any message, None says that the run is over."""
    if (starts := leader.receive()) is not None:
        sampler.open(starts, leader.pulse)
        for epoch, values in iter(leader.receive, None):
            weights.restore(sampler.agent.holdings.acting_variables(), values)
            sampler.agent.holdings.finalize()
            sampler.agent.updates = epoch - 1
            leader.send(sampler.play(epoch, leader.pulse))
