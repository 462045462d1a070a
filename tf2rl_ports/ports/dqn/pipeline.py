"""For small convolutional networks on a CPU: one thread updates without a pause, while the loop acts in NumPy.

Replay draws do not depend on the weights, so an update can be begun once its batch holds only steps already
played. Each returns the weights after it, and the loop acts on exactly those that it would have had.
"""

import collections
from concurrent.futures import Future, ThreadPoolExecutor

import tensorflow as tf
from threadpoolctl import threadpool_limits

from tf2rl_ports.compute.executor import stacked_means
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.compute.passes import leading_convolutions
from tf2rl_ports.errors import require_finite
from tf2rl_ports.ports.dqn.fast import FastDQN, horizon
from tf2rl_ports.ports.dqn.loop import StepLoop
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl.transitions import Transitions
from tf2rl_ports.run.run import Run
from tf2rl_ports.training.contract import Port

# Beyond these sizes the update bounds the rate, and copying the weights would only add to it.
_MOST_PARAMETERS = 300_000
_MOST_MULTIPLICATIONS = 3_000_000
_UPDATES_AHEAD = 3
_STEPS_BETWEEN_SAVE_POINTS = 512


class PipelinedStepLoop(StepLoop):
    """`StepLoop`, event for event."""

    agent: FastDQN

    @staticmethod
    def suits(agent: FastDQN) -> bool:
        multiplications = sum(
            layer.count_params() * layer.output.shape[1] * layer.output.shape[2]
            for layer in leading_convolutions(agent.model)
        )
        return (
            agent.overlaps
            and agent.model.count_params() <= _MOST_PARAMETERS
            and multiplications <= _MOST_MULTIPLICATIONS
            and NumpyNetwork.computes(agent.model, screens=True)
        )

    def __init__(self, port: Port[DQNSettings], settings: DQNSettings, agent: FastDQN) -> None:
        super().__init__(port, settings, agent)
        self._network, self._thread = NumpyNetwork(agent.model), ThreadPoolExecutor(1, "learner")
        self._begun: collections.deque[Future[list[tf.Tensor]]] = collections.deque()
        self._horizon = 0

    def train(self, run: Run) -> None:
        self._network.read_weights()
        # NumPy's idle threads would spin on the learner's core.
        with threadpool_limits(1, "blas"):
            super().train(run)

    def step(self, run: Run) -> None:
        now = run.agent_steps
        self._horizon = int(min(horizon(self, now), run.history.next_due, now + _STEPS_BETWEEN_SAVE_POINTS))
        if run.callbacks:  # They may change the weights or stop the run after any step.
            self._network.read_weights()
            self._horizon = now
        self.agent.in_numpy = self._network
        super().step(run)
        # The state is whole, and may be saved or evaluated, only once the loop has caught up with the variables.
        while self._begun:
            super().step(run)
        self.agent.in_numpy = None

    def update(self, run: Run) -> dict[str, float]:
        if not self._begun:
            self._begin(self.sample(), run.agent_steps)
        if run.alive():
            self._begin_later_updates(run.agent_steps)
        means, self._network.weights[:] = (each.numpy() for each in self._begun.popleft().result())
        metrics = dict(zip(self._names, means.tolist(), strict=True))
        require_finite(metrics["loss"])
        self.agent.updates += 1
        run.updates += 1
        return metrics

    def close(self) -> None:
        self._thread.shutdown()
        super().close()

    def _begin_later_updates(self, now: int) -> None:
        size, period = self.settings.batch_size, self.settings.train_freq
        for step in range(now, self._horizon + 1, period)[len(self._begun) : 1 + _UPDATES_AHEAD]:
            undrawn = self.replay_rng.bit_generator.state
            if not (batch := self.replay.sample_later(size, step - now, self.replay_rng)):
                self.replay_rng.bit_generator.state = undrawn
                return
            self._begin(Transitions(*batch), step)

    def _begin(self, batch: Transitions, step: int) -> None:
        call = self.agent.execute, self._learn, self.agent.prepare(batch), self.learning_rate(step)
        # The learner leaves its results as tensors, since it would wait for the GIL after reading each.
        self._begun.append(self._thread.submit(*call, xla=False, as_tensors=True))

    def _learn(self, batch: Transitions, learning_rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        self._names, means = stacked_means(self.agent.learn(batch, learning_rate))
        return means, tf.concat([tf.reshape(each.value, [-1]) for each in self.agent.model.weights], axis=0)
