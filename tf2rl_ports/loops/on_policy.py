"""The on-policy loop: a rollout of all environments, then epochs of minibatch updates on it."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tf2rl_ports.agents.on_policy import OnPolicyAgent
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.errors import require_finite
from tf2rl_ports.loops.base import EvaluationSchedule, Loop
from tf2rl_ports.loops.bursts import burst, can_burst, mean_of
from tf2rl_ports.loops.collector import Collector
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.rl.seeds import stream
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State

S = TypeVar("S", bound=Any)

_MOST_NUMPY_MULTIPLICATIONS = 1_000_000
"""For one step of all environments. Beyond it, a compiled call is the faster."""


class OnPolicyLoop(Loop, Generic[S]):
    """`settings` are `OnPolicySettings`, or answer to the same names."""

    agent: OnPolicyAgent
    saved: ClassVar[tuple[str, ...]] = ("reward_normalizer", "minibatch_rng")

    def __init__(self, settings: S, collector: Collector, minibatch_rng: Any = None) -> None:
        agent, episodes = collector.agent, settings.eval_episodes
        super().__init__(agent, EvaluationSchedule(settings.eval_interval, episodes, episodes))
        self.settings, self.collector, self.reward_normalizer = settings, collector, collector.rule.normalizer
        self.minibatch_rng = minibatch_rng or stream(settings.seed, "minibatches")
        is_small = agent.model.count_params() * settings.num_envs <= _MOST_NUMPY_MULTIPLICATIONS
        has_value = len(getattr(agent.model, "outputs", ())) == 2
        suits = is_small and has_value and agent.use_xla and type(collector) is Collector
        self._numpy_network = NumpyNetwork.for_agent(agent) if suits and not agent.devices.on_gpu else None
        self._bursts: bool | None = None

    def advance(self, run: Run) -> None:
        """One iteration."""
        rollout = self.collect(run)
        if rollout is None:
            return
        if (learning_rate := self.settings.learning_rate_at(run.agent_steps)) is not None:
            self.agent.learning_rate = learning_rate
        metrics = self.update(run, rollout)
        require_finite(metrics["loss"])
        self.after_update(run, rollout, metrics)
        run.updates += self.settings.epochs * self.settings.minibatches

    def update(self, run: Run, rollout: Rollout) -> dict[str, float]:
        """The means of the metrics over all epochs and minibatches."""
        agent = self.agent
        if self.settings.epochs == self.settings.minibatches == 1:
            return agent.update(rollout)
        selections = self._minibatches(len(rollout.returns))
        if self._bursts is None:
            self._bursts = agent.use_xla and not agent.memory.size and can_burst(agent, rollout)
        if self._bursts:
            return burst(agent, rollout, selections)
        return mean_of([agent.update(rollout.take(rows)) for rows in selections])

    def collect(self, run: Run) -> Rollout | None:
        if self._numpy_network:
            self._numpy_network.read_weights()
        self.agent.numpy_network = self._numpy_network
        rollout = self.collector.collect(run)
        self.agent.numpy_network = None
        return rollout

    def after_update(self, run: Run, rollout: Rollout, metrics: dict[str, float]) -> None:
        run.log(metrics)

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        # A rollout that a signal cut short is finished first, as in an unbroken run.
        if self.collector.steps:
            self.advance(run)
        yield

    def may_evaluate(self, run: Run) -> bool:
        return not self.collector.steps

    def is_finished(self, run: Run) -> bool:
        return self.settings.is_finished_at(run.agent_steps)

    def state(self) -> State:
        return {**super().state(), **self.collector.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.collector.restore(state)

    def close(self) -> None:
        self.collector.environments.close()

    def _minibatches(self, rows: int) -> np.ndarray:
        """[epochs * minibatches, B]: each epoch shuffles the rows, or for an LSTM whole environments."""
        together = np.arange(rows).reshape(self.settings.num_envs if self.agent.memory.size else rows, -1)
        epochs = [self.minibatch_rng.permutation(together) for _ in range(self.settings.epochs)]
        return np.reshape(epochs, (-1, rows // self.settings.minibatches))
