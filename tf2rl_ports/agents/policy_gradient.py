"""The policy gradient with GAE (Schulman et al. 2015): the losses, the advantages and the update."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.on_policy import OnPolicyAgent
from tf2rl_ports.compute.precision import computing_in
from tf2rl_ports.errors import require_finite
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.optimizers import Optimizer, as_optimizer
from tf2rl_ports.rl.returns import lambda_returns
from tf2rl_ports.rl.transitions import Transitions, as_arrays

Gradients = dict[int, tf.Tensor]
"""By the variable's position. One that the loss does not depend on has none, and so takes no step."""


class Steps(NamedTuple):
    """One row for each step."""

    observation: Any
    action: Any
    advantage: Any
    value_target: Any


def joined(parts: Sequence[Steps]) -> Steps:
    """Images stay where they are, in a list: joining them would double the memory that an epoch takes."""
    observations, *others = zip(*parts, strict=True)
    images = observations[0].ndim > 2
    rows = list(itertools.chain(*observations)) if images else np.concatenate(observations)
    return Steps(rows, *map(np.concatenate, others))


def chunks_of(batch: Steps, most_rows: int) -> Iterator[Steps]:
    """As few as can be, and all of about one size, so that none is too small for batch statistics."""
    lengths = set(map(len, batch))
    if len(lengths) > 1 or not (rows := lengths.pop()):
        raise ValueError(f"Every part of a batch needs one row for each step, not {list(map(len, batch))}.")
    count = -(-rows // most_rows)
    for first, end in itertools.pairwise(rows * number // count for number in range(count + 1)):
        yield type(batch)(*(np.asarray(column[first:end]) for column in batch))


class PolicyGradient(OnPolicyAgent):
    """`model` maps observations to logits [B, A] and values [B, 1]."""

    rows_vary, saved_in_order = True, ("optimizer", "value_optimizer")

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        value_optimizer: Optimizer | keras.Optimizer | None = None,
        value_learning_rate: float | None = None,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        value_target: Literal["reward", "return", "lambda_return"] = "lambda_return",
        chunk_size: int = 256,
        **options: Any,
    ) -> None:
        """Without a `value_optimizer`, both steps advance one optimizer, as in the origin. `loss` sees at most
        `chunk_size` rows at a time. `options` are those of `OnPolicyAgent`."""
        super().__init__(model, optimizer, **options)
        if self.overrides("learn") or self.reduction != "mean":
            raise TypeError("PolicyGradient takes the mean over chunks in `update`, so override that.")
        self.value_learning_rate, self.value_optimizer = value_learning_rate, self.optimizer
        if value_optimizer is not None:
            rate = value_learning_rate or self.learning_rate
            self.value_optimizer = as_optimizer(value_optimizer, model, rate)
        self.gamma, self.gae_lambda, self.value_target = gamma, gae_lambda, value_target
        self.chunk_size = chunk_size
        self.between_chunks: Callable[[], None] = lambda: None
        """A run looks for signals here. If it raises, no step is taken."""

    def loss(self, batch: Steps) -> tuple[tf.Tensor, Metrics]:
        """The policy's loss, `-advantage * log pi(a | s)`. The value's own step descends "value_loss"."""
        logits, values = self.model(batch.observation, training=True)
        log_probabilities, entropies = self.distribution.likelihood(logits, batch.action)
        value_losses = tf.square(batch.value_target - values[:, 0])
        return -batch.advantage * log_probabilities, {"value_loss": value_losses, "entropy": entropies}

    def steps_of(self, observations: Any, actions: Any, rewards: Any, values: Any, bootstrap: float) -> Steps:
        """One episode's rows. `bootstrap` is the value after its last step, or zero if that terminated."""
        advantages, targets = self._advantages_and_targets(rewards, self.gamma, values, bootstrap)
        return Steps(np.asarray(observations), np.asarray(actions), advantages, targets)

    def update(self, batch: Steps | Transitions) -> dict[str, float]:  # type: ignore[override]
        """Takes both gradients at the same weights. Then comes a step on each, the policy's first."""
        batch, totals = self.prepared(batch), list[np.ndarray]()
        for chunk in chunks_of(batch, self.chunk_size):
            sums = self.execute(self._sums, chunk, any_rows=True)
            parts = [np.asarray(part, np.float64) for part in tf.nest.flatten(sums)]
            totals = list(map(np.add, totals, parts)) if totals else parts
            self.between_chunks()
        means, gradients = tf.nest.pack_sequence_as(sums, [total / len(batch.action) for total in totals])
        require_finite(means["loss"] + means.get("value_loss", 0.0))
        rate = self.learning_rate or 0.0
        self.execute(self._steps, gradients, [rate, self.value_learning_rate or rate], xla=False)
        self.count_updates(1)
        return {name: float(mean) for name, mean in means.items()}

    def prepare(self, batch: Any) -> Any:
        """`Transitions` must be in the order of play. Their advantages come from the present value head."""
        if not hasattr(batch, "advantage"):
            batch = self._steps_of_transitions(as_arrays(batch))
        return batch._replace(action=np.asarray(batch.action, np.int32))

    def _advantages_and_targets(
        self, rewards: Any, discounts: Any, values: Any, bootstrap: float, after_cuts: Any = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """`after_cuts` is the discounted value that follows each step at which an episode was cut off."""
        episode = np.add(rewards, after_cuts), discounts, values, bootstrap
        returns = lambda_returns(*episode, self.gae_lambda)
        if self.value_target == "reward":  # The origin's value head learns only the step's own reward.
            return returns - values, np.array(rewards)
        return returns - values, lambda_returns(*episode, 1.0) if self.value_target == "return" else returns

    def _steps_of_transitions(self, batch: Transitions) -> Steps:
        """An episode runs on while the discount is not zero and each row begins where the one before it ended."""
        values = self.forward(batch.observation, self.memory)[1]
        next_values = self.forward(batch.next_observation, self.memory)[1]
        runs_on = np.array([*map(np.array_equal, batch.next_observation[:-1], batch.observation[1:]), False])
        discounts, after_cuts = batch.discount * runs_on, batch.discount * ~runs_on * next_values
        columns = self._advantages_and_targets(batch.reward, discounts, values, 0.0, after_cuts)
        return Steps(batch.observation, batch.action, *columns)

    def _sums(self, chunk: Steps) -> tuple[Metrics, list[Gradients]]:
        """The metrics and each loss's gradients, summed over the rows."""

        def on_replica(*columns: tf.Tensor) -> tuple[Any, tuple[()]]:
            rows = tf.cast(tf.shape(columns[0])[0], tf.float32)
            with tf.GradientTape(persistent=True) as tape, computing_in(self.precision, networks):
                policy_losses, metrics = self.loss(tf.nest.pack_sequence_as(chunk, columns))
                losses.require_one_for_each_row(policy_losses, columns[0])
                sums = {
                    name: rows * tf.reduce_mean(tf.cast(value, tf.float32))
                    for name, value in {**metrics, "loss": policy_losses}.items()
                }
                sums["loss"] += rows * losses.penalty_of([self.model], rows)
            objectives = [sums[name] for name in ("loss", "value_loss") if name in sums]
            gradients = [_present(tape.gradient(each, self.optimizer.variables)) for each in objectives]
            return (sums, gradients), ()

        networks = self.holdings.networks()
        return tf.nest.map_structure(tf.convert_to_tensor, self.devices.split(on_replica, chunk)[0])

    def _steps(self, both: list[Gradients], rates: list[tf.Tensor]) -> None:
        optimizers = self.optimizer, self.value_optimizer
        for optimizer, by_position, rate in zip(optimizers, both, rates, strict=False):
            if gradients := list(by_position.values()):
                variables = [self.optimizer.variables[position] for position in by_position]
                optimizer.apply(self.clip(gradients) if self.clip else gradients, rate, variables)


def _present(gradients: Sequence[Any]) -> Gradients:
    return {at: tf.convert_to_tensor(each) for at, each in enumerate(gradients) if each is not None}
