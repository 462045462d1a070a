"""Learning ahead: a thread computes the coming updates while the loop plays on, acting in NumPy.

Replay draws do not depend on the weights, so an update can be computed as soon as its batch holds only steps that
have been played. Each hands back the weights after it, and the loop acts on exactly those that it would have had.
"""

import collections
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Learn
from tf2rl_ports.compute.distinct_patches import leading_convolutions
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.loops.bursts import can_burst, in_turn, trial_prepare
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.replay import Replay
from tf2rl_ports.run.run import Run

if TYPE_CHECKING:
    from tf2rl_ports.loops.off_policy import OffPolicyLoop

# Beyond these sizes, copying weights and batches costs more than it saves.
_MOST_DENSE_PARAMETERS, _MOST_BATCH_VALUES = 20_000, 8192
_MOST_CONVOLUTIONAL_PARAMETERS, _MOST_MULTIPLICATIONS = 300_000, 3_000_000
_STEPS_BETWEEN_SAVE_POINTS = 512


class _Call(NamedTuple):
    arguments: tuple[Any, ...]
    updates: int
    result: Callable[[], tuple[list[np.ndarray], Any]]
    """The agent's variables from before the call, and what `in_turn` gave."""


class LearningAhead:
    """The agent's variables run ahead. `network` follows only as far as the updates that have been taken."""

    def __init__(self, loop: "OffPolicyLoop[Any]", network: NumpyNetwork, per_call: int, calls: int) -> None:
        self._loop, self._agent, self.network = loop, loop.agent, network
        self._per_call, self._most_calls = per_call, calls
        self._selections = np.arange(per_call * loop.settings.batch_size).reshape(per_call, -1)
        self._thread = ThreadPoolExecutor(1, "learner")
        self._calls: collections.deque[_Call] = collections.deque()
        self._taken = self._waiting = self._horizon = 0
        """The updates taken from the oldest call; those begun and not taken; the last step to begin one for."""

    @classmethod
    def if_it_pays(cls, loop: "OffPolicyLoop[Any]") -> "LearningAhead | None":
        agent, settings, size = loop.agent, loop.settings, loop.agent.model.count_params()
        batch = loop.replay.layout.blank_batch(settings.batch_size)
        if convolutions := leading_convolutions(agent.model):
            products = sum(each.count_params() * np.prod(each.output.shape[1:3]) for each in convolutions)
            is_small = size <= _MOST_CONVOLUTIONAL_PARAMETERS and products <= _MOST_MULTIPLICATIONS
            is_small = is_small and not agent.use_xla
        else:
            is_small = size <= _MOST_DENSE_PARAMETERS and batch.observation.size <= _MOST_BATCH_VALUES
        # A user's Python would see variables that have run ahead.
        acts_in_python = agent.acts_in_python or agent.overrides("reset")
        if not is_small or acts_in_python or agent.details or type(loop.replay) is not Replay:
            return None
        # A draw in `prepare` could not be taken back.
        if not can_burst(agent, batch) or trial_prepare(agent, batch)[1]:
            return None
        network = NumpyNetwork.for_agent(agent)
        per_call, calls = (1, 4) if convolutions else (32, 1)
        return cls(loop, network, per_call, calls) if network else None

    def advance(self, run: Run) -> None:
        """Steps the loop until it has caught up with the variables, so that the state can be saved."""
        loop, now = self._loop, run.agent_steps
        self._horizon = int(min(loop.horizon(now), run.history.next_due, now + _STEPS_BETWEEN_SAVE_POINTS))
        if run.callbacks:  # They may have changed the weights.
            self.network.read_weights()
        self._agent.numpy_network = self.network
        loop.step(run)
        while self._waiting and not run.needs_attention():
            loop.step(run)
        self._agent.numpy_network = None
        if self._waiting:
            self._undo()

    def take(self, now: int) -> dict[str, float]:
        """The update of this step."""
        while len(self._calls) < self._most_calls and self._begin(now):
            pass
        call = self._calls[0]
        ((names, rows),) = call.result()[1].items()
        self.network.weights[:] = rows[self._taken, len(names) :]
        metrics = dict(zip(names, rows[self._taken, : len(names)].tolist(), strict=True))
        self._waiting, self._taken = self._waiting - 1, (self._taken + 1) % call.updates
        if not self._taken:
            self._calls.popleft()
        self._agent.count_updates(1)
        return metrics

    def close(self) -> None:
        self._thread.shutdown()

    def _begin(self, now: int) -> bool:
        """Hands the thread the next updates whose batches are known. False if there are none."""
        loop, agent, size = self._loop, self._agent, self._loop.settings.batch_size
        steps = range(now, max(self._horizon, now) + 1, loop.settings.train_freq)
        if agent.target_period:
            steps = steps[: agent.target_period - agent.updates % agent.target_period]
        steps = steps[self._waiting :][: self._per_call]
        batch = steps and loop.replay.sample_ahead(size, [step - now for step in steps], loop.replay_rng)
        if not batch:
            return False
        count = len(batch.reward) // size
        rates = np.resize([loop.learning_rate_at(step) or 0.0 for step in steps[:count]], self._per_call)
        # Padded to one shape, so that it compiles once.
        padded = [np.resize(each, (self._selections.size, *each.shape[1:])) for each in agent.prepared(batch)]
        arguments = (type(batch)(*padded), self._selections, rates)
        if self._most_calls > 1:
            result = self._thread.submit(self._compute, arguments, count).result
        else:  # The loop would only wait for the thread.
            result = functools.cache(lambda: self._compute(arguments, count))
        self._calls.append(_Call(arguments, count, result))
        self._waiting += count
        return True

    def _compute(self, arguments: tuple[Any, ...], count: int) -> tuple[Any, Any]:
        agent = self._agent
        return agent.execute(self._learn, agent.learn, *arguments, count, xla=agent.use_xla)

    def _undo(self) -> None:
        """Puts the variables and the replay's generator back to where the taken updates left them."""
        before, *_ = [call.result()[0] for call in self._calls]
        self._agent.execute(self._write, before, xla=False)
        if self._taken:
            self._compute(self._calls[0].arguments, self._taken)
        generator: Any = self._loop.replay_rng.bit_generator
        generator.advance(-self._waiting * self._loop.settings.batch_size)
        self._calls.clear()
        self._taken = self._waiting = 0

    def _learn(self, learn: Learn, *arguments: Any) -> Any:
        def with_weights(batch: Any, learning_rate: tf.Tensor) -> Any:
            return {**learn(batch, learning_rate), "weights": [weights.joined(self._agent.model.weights)]}

        return list(map(weights.joined, self._by_type())), in_turn(with_weights, *arguments)

    def _write(self, joined: list[tf.Tensor]) -> None:
        for group, values in zip(self._by_type(), joined, strict=True):
            weights.assign_joined(group, values)

    def _by_type(self) -> list[list[tf.Variable]]:
        variables = self._agent.holdings.variables()
        dtypes = dict.fromkeys(each.dtype for each in variables)
        return [[each for each in variables if each.dtype == dtype] for dtype in dtypes]
