"""Plays environments with a stochastic policy, and turns their steps into rollouts."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tf2rl_ports.agents.on_policy import OnPolicyAgent
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.player import Vector
from tf2rl_ports.errors import BadInput
from tf2rl_ports.loops.base import Saved
from tf2rl_ports.policy.policy import own_action
from tf2rl_ports.rl.returns import lambda_returns
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.rl.transitions import AgentActions
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State


@dataclass(frozen=True)
class ReturnRule:
    """How a rollout's rewards become the returns that are learnt from."""

    gamma: float
    gae_lambda: float
    timeout_is_terminal: bool = False
    normalizer: RewardNormalizer | None = None
    reward_limit: float | None = None
    scale: float = 1.0


class Collector(Saved):
    """Steps E environments together. One whose episode ends is reset at once, and the rollout goes on.

    A `worker` is one of several threads, with one environment. Its rollout ends with the episode, and it counts
    its steps under the lock `counting`.
    """

    saved: ClassVar[tuple[str, ...]] = ("rng",)

    def __init__(
        self,
        agent: OnPolicyAgent,
        environments: Vector,
        length: int,
        rule: ReturnRule,
        rng: np.random.Generator,
        worker: int | None = None,
        counting: contextlib.AbstractContextManager[Any] | None = None,
    ) -> None:
        self.agent, self.environments = agent, environments
        self.length, self.rule, self.rng = length, rule, rng
        self._worker, self._counting = worker, counting or contextlib.nullcontext()
        self._observations = environments.observations()
        self.memory = self._first_memory = np.zeros((len(self._observations), agent.memory.size), np.float32)
        if len(self.memory) > 1 and agent.overrides("reset"):
            raise BadInput(
                f"{type(agent).__name__} has a `reset`, so it remembers one episode, and here it would play "
                f"{len(self.memory)} at once. Train with --workers 1."
            )
        self.steps: list[tuple[Any, ...]] = []
        """Those of the rollout under way. Between two rollouts there are some only if a signal cut one short."""
        self._bootstraps: list[tuple[Sequence[int], int, np.ndarray]] = []

    def observe(self) -> None:
        """Call after anything but this collector has changed what the environments show."""
        self._observations = self.environments.observations()

    def collect(self, run: Run) -> Rollout | None:
        """None if a signal came first."""
        if not self.steps:
            self._first_memory = self.memory
        earlier, is_whole = len(self.steps), False
        while not (is_whole or run.stop_signal):
            ended_alone = self._step(run)[0] and len(self.memory) == 1
            is_whole = (ended_alone and self._worker is not None) or len(self.steps) == self.length
            if ended_alone:
                self.agent.reset()
        if self.rule.normalizer and (played := self.steps[earlier:]):
            *_, rewards, ended, _ = zip(*played, strict=True)
            normalized = self.rule.normalizer(rewards, ended, self._worker or 0)
            for row, new in zip(rewards, normalized, strict=True):
                row[:] = new
        if not is_whole:
            return None
        columns = [np.array(column).swapaxes(0, 1) for column in zip(*self.steps, strict=True)]
        cut_values = np.zeros(columns[2].shape)
        for environments, step, values in self._bootstraps:
            cut_values[environments, step] = values
        self.steps, self._bootstraps = [], []
        next_values = self.agent.forward(self._observations, self.memory)[1]
        return self.rollout_of(*columns, cut_values, next_values)  # type: ignore[call-arg]

    def rollout_of(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        values: np.ndarray,
        rewards: np.ndarray,
        ended: np.ndarray,
        parameters: np.ndarray,
        cut_values: np.ndarray,
        next_values: np.ndarray,
    ) -> Rollout:
        """All but the last are [E, T, ...]. `cut_values` are those of where a time limit left an episode."""
        rule = self.rule
        if rule.reward_limit is not None:
            rewards = rewards.clip(-rule.reward_limit, rule.reward_limit)
        rewards = rule.scale * rewards + rule.gamma * cut_values
        returns = lambda_returns(rewards, rule.gamma * ~ended, values, next_values, rule.gae_lambda)
        actions = _rows(actions).view(AgentActions)
        rollout = Rollout(_rows(observations), actions, _rows(returns), value=_rows(values))
        if self._worker is None:
            log_probabilities = self.agent.log_probabilities(_rows(parameters), rollout.action)
            rollout = rollout._replace(log_probability=log_probabilities)
        if not self.memory.size:
            return rollout
        first = np.concatenate([np.zeros_like(ended[:, :1]), ended[:, :-1]], axis=1)
        return rollout._replace(memory=self._first_memory, first=first.ravel())

    def state(self) -> State:
        pending = {"pending": [self.steps, self._bootstraps, self._first_memory]} if self.steps else {}
        return {**super().state(), "players": self.environments.state(), "memory": self.memory, **pending}

    def restore(self, state: State) -> None:
        """An environment that cannot be restored begins a new episode."""
        super().restore(state)
        restored = self.environments.restore(state["players"])
        self.observe()
        self.memory = np.where(np.c_[restored], state.get("memory", self.memory), np.float32(0))
        if "pending" in state and all(restored):
            self.steps, self._bootstraps, self._first_memory = state["pending"]

    def _step(self, run: Run) -> np.ndarray:
        """Returns where an episode ended."""
        agent, rule, observations = self.agent, self.rule, self._observations
        parameters, values, memory = agent.forward(observations, self.memory)
        if agent.acts_in_python:
            actions = np.array(list(map(self._own_action, observations, self.memory)))
        else:
            actions = agent.distribution.sample(parameters, self.rng)
        steps = self.environments.step(agent.distribution.playable(actions), run.alive)
        if steps.cut_short and not rule.timeout_is_terminal:
            # The network is compiled for a full batch, so the other environments pad it.
            cut, last = list(steps.cut_short), steps.observations.copy()
            last[cut] = list(steps.cut_short.values())
            self._bootstraps.append((cut, len(self.steps), agent.forward(last, memory)[1][cut]))
        self.steps.append((observations, actions, values, steps.rewards, steps.ended, parameters))
        self._observations = steps.observations
        if memory.size:
            self.memory = np.where(steps.ended[:, None], np.float32(0), memory)
        with self._counting:
            agent.agent_steps = run.agent_steps = run.agent_steps + len(actions)
            for environment, game in steps.games.items():
                run.record_game(game, self._worker or environment)
        return steps.ended

    def _own_action(self, observation: np.ndarray, memory: np.ndarray) -> Any:
        agent = self.agent
        agent.memory, agent.drawn = memory[None], None
        action = own_action(agent, observation, self.rng)
        # A Gaussian's draw is learnt from as it was before it was clipped.
        drawn = agent.drawn
        is_unchanged = drawn is not None and np.allclose(action, agent.distribution.playable(drawn))
        return agent.drawn if is_unchanged else action


def _rows(column: np.ndarray) -> np.ndarray:
    return column.reshape(-1, *column.shape[2:])
