"""The epochs: every rank plays its share of the episodes, then rank 0 gathers them, updates and broadcasts."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping

import gymnasium as gym
import numpy as np

from tf2rl_ports.agents.policy_gradient import PolicyGradient
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.rewards import RewardNormalizer
from tf2rl_ports.loops.base import EvaluationSchedule
from tf2rl_ports.policy.own_rule import own_action
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.ports.mpi_pg.mpi import ranks
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.ports.mpi_pg.tags import Episode, EpochLog
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.episode_steps import Steps, joined
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.rl.transitions import AgentActions
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.contract import Port
from tf2rl_ports.training.trainer import Trainer


class Sampler:
    """One rank's environments. Each has its own random numbers, whichever rank plays it."""

    def __init__(
        self, settings: MpiPgSettings, rank: int, make_env: Callable[[], gym.Env], agent: PolicyGradient
    ) -> None:
        self._settings, self._rank, self._make_env, self._agent = settings, rank, make_env, agent
        self._players: dict[int, Player] = {}

    def open(self, starts: Mapping[int, State], each_env: Callable[[], None]) -> None:
        """Builds the environments. `starts` has the `next_start` of those that have played before."""
        for index in self._settings.envs_of(self._rank):
            self._players[index] = Player(self._make_env(), derived_seed(self._settings.seed, "env", index))
            if index in starts:
                self._players[index].restore(starts[index])
            each_env()

    def play(self, epoch: int, each_step: Callable[[], None]) -> list[Episode]:
        """One episode in each environment, side by side."""
        agent, seed, players = self._agent, self._settings.seed, self._players
        agent.reset()
        rng, own_rngs = stream(seed, "actions", epoch), None
        if agent.overrides("act", "choose", "explore"):
            own_rngs = {index: stream(seed, "actions", epoch, index) for index in players}
        # Every rank draws for all environments, so that the draws do not depend on how many ranks there are.
        logits = np.zeros((self._settings.episodes_per_epoch, agent.distribution.width))
        playing: dict[int, list[tuple]] = {index: [] for index in players}
        episodes = []
        while indices := list(playing):
            observations = [players[index].observation for index in indices]
            logits[indices], values = agent.logits_and_values(observations)
            drawn = agent.distribution.sample(logits, rng).tolist()
            for index, observation, value in zip(indices, observations, values.tolist(), strict=True):
                action = own_action(agent, observation, own_rngs[index]) if own_rngs else drawn[index]
                _, reward, terminated, truncated = players[index].step(action)
                playing[index].append((observation, action, reward, value))
                if terminated or truncated:
                    episodes.append(self._finish(index, playing.pop(index), terminated))
                each_step()
        return episodes

    def _finish(self, index: int, rows: list[tuple], terminated: bool) -> Episode:
        player, bootstrap = self._players[index], 0.0
        if not (terminated or self._settings.timeout_is_terminal):
            _, (bootstrap,) = self._agent.logits_and_values([player.observation])
        observations, actions, rewards, values = zip(*rows, strict=True)
        steps = self._agent.steps_of(observations, actions, rewards, values, bootstrap)
        return Episode(index, steps, player.reset(), player.state(), (rewards, values, bootstrap))

    def close(self) -> None:
        for player in self._players.values():
            player.close()


class EpochLoop(Trainer[MpiPgSettings]):
    """Rank 0. Its state changes only once an epoch is whole, so a signal simply drops the one under way."""

    _sampler: Sampler
    _others: ranks.Others
    _normalizer: RewardNormalizer | None
    _log: EpochLog
    agent: PolicyGradient

    def train(self, run: Run) -> None:
        check = self.agent.between_chunks = functools.partial(self._check, run)
        self.agent.updates = run.updates
        with contextlib.suppress(_Stopped):
            self._others.broadcast(self._starts, check)
            self._sampler.open(self._starts, check)
            self.evaluate_if_due(run)
            while (self.settings.steps or run.updates < self.settings.epochs) and run.proceed():
                self.epoch(run, check)
                self.evaluate_if_due(run)

    def epoch(self, run: Run, check: Callable[[], None]) -> None:
        epoch, variables = run.updates + 1, self.agent.holdings.acting_variables()
        values, normalizer = weights.values_of(variables), copy.copy(self._normalizer)
        try:
            self._others.broadcast((epoch, values), check)
            episodes = self._sampler.play(epoch, check) + self._others.gather(check)
            episodes.sort(key=lambda episode: episode.env_index)
            steps = (
                self._normalized(episodes, normalizer) if normalizer else [each.steps for each in episodes]
            )
            batch = joined(steps)
            metrics = self.agent.update(batch._replace(action=batch.action.view(AgentActions)))
        except _Stopped:
            weights.restore(variables, values)  # Earlier chunks have moved any batch statistics.
            raise
        run.updates, self._normalizer = epoch, normalizer
        self._starts |= {episode.env_index: episode.next_start for episode in episodes}
        self._log.record(run, episodes, metrics)

    def _normalized(self, episodes: list[Episode], normalizer: RewardNormalizer) -> list[Steps]:
        """The whole epoch's rewards get one scale, which already counts them."""
        for episode in episodes:
            normalizer.include_episode(episode.outcomes[0])
        return [
            self.agent.steps_of(*steps[:2], normalizer.scaled(np.array(rewards)), values, bootstrap)
            for _, steps, _, _, (rewards, values, bootstrap) in episodes
        ]

    def __init__(
        self,
        port: Port[MpiPgSettings],
        settings: MpiPgSettings,
        agent: PolicyGradient,
        policy: Policy,
        normalizer: RewardNormalizer | None = None,
        others: ranks.Others | None = None,
    ) -> None:
        super().__init__(port, settings)
        self._normalizer = normalizer
        self.agent, self.policy, self._log = agent, policy, EpochLog(settings)
        episodes = settings.num_eval_episodes
        self.schedule = EvaluationSchedule(settings.eval_interval, episodes, episodes)
        self._sampler = Sampler(settings, 0, lambda: port.make_env(settings), agent)
        self._others = others or ranks.Others([], settings.stall_seconds)
        self._starts: dict[int, State] = {}

    def state(self) -> State:
        agent = self.agent_state("optimizer")
        return {
            "optimizer": agent.pop("optimizer"),
            "starts": {str(index): start for index, start in sorted(self._starts.items())},
            "latest_scores": list(self._log.latest_scores),
            **agent,
            "evaluated_at": self.schedule.last_eval_step,
            **({"reward_normalizer": self._normalizer.state()} if self._normalizer else {}),
        }

    def restore(self, state: State) -> None:
        self.restore_agent(state, "optimizer")
        if self._normalizer:
            self._normalizer.restore(state["reward_normalizer"])
        self._starts = {int(index): start for index, start in state["starts"].items()}
        self._log.latest_scores.extend(state["latest_scores"])
        self.schedule.done(state.get("evaluated_at", 0))

    def close(self) -> None:
        self._sampler.close()

    def _check(self, run: Run) -> None:
        if not run.alive():
            raise _Stopped
        self._others.check()


class _Stopped(Exception):
    pass


def play_for(leader: ranks.Leader, sampler: Sampler, agent: PolicyGradient) -> None:
    """The loop of every other rank. In place of any message, None says that the run is over."""
    if (starts := leader.receive()) is not None:
        sampler.open(starts, leader.pulse)
        for epoch, values in iter(leader.receive, None):
            weights.restore(agent.holdings.acting_variables(), values)
            agent.updates = epoch - 1
            leader.send(sampler.play(epoch, leader.pulse))
