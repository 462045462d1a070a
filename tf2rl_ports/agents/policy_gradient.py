"""The policy gradient with GAE (Schulman et al. 2015): the losses, the advantages and the update."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics, require_one_for_each_row
from tf2rl_ports.compute.precision import computing_in
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import require_finite
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.distributions import Bernoulli, Distribution, MultiSoftmax, Softmax
from tf2rl_ports.rl.episode_steps import Steps, chunks_of, steps_of_transitions
from tf2rl_ports.rl.optimizers import Optimizer, as_optimizer
from tf2rl_ports.rl.returns import discounted_returns, lambda_returns
from tf2rl_ports.rl.transitions import Transitions

Gradients = dict[int, tf.Tensor]
"""By the variable's position. One that the loss does not depend on has none, and so takes no step."""


class PolicyGradient(Agent):
    """`model` maps observations to logits [B, A] and values [B, 1]."""

    saved_in_order = ("optimizer", "value_optimizer")

    def loss(self, batch: Steps) -> tuple[tf.Tensor, Metrics]:
        """The policy's loss, `-advantage * log pi(a | s)`. The value's own step descends "value_loss"."""
        logits, values = self.model(batch.observation, training=True)
        log_probabilities, entropies = self.distribution.likelihood(logits, batch.action)
        value_losses = losses.squared(batch.value_target - values[:, 0])
        return -batch.advantage * log_probabilities, {"value_loss": value_losses, "entropy": entropies}

    def choose(self, observation: Any, rng: np.random.Generator | None) -> Any:
        logits, _ = self.outputs(observation)
        if rng is None:
            return self.distribution.best(logits[None]).numpy()[0]
        return self.distribution.draw(logits, rng)

    def logits_and_values(self, observations: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """[B, A] and [B], for acting in many environments at once."""
        return self.execute(self._forward, np.asarray(observations), any_rows=True)

    def steps_of(self, observations: Any, actions: Any, rewards: Any, values: Any, bootstrap: float) -> Steps:
        """One episode's rows. `bootstrap` is the value after its last step, or zero if that terminated."""
        advantages = lambda_returns(rewards, self.gamma, values, bootstrap, self.gae_lambda) - values
        if self.value_target == "reward":
            targets = np.array(rewards)  # The origin's value head learns only the step's own reward.
        elif self.value_target == "return":
            targets = discounted_returns(rewards, self.gamma, bootstrap)
        else:
            targets = advantages + values
        return Steps(np.array(observations), np.array(actions), advantages, targets)

    def update(self, batch: Steps | Transitions) -> dict[str, float]:  # type: ignore[override]
        """Takes both gradients at the same weights. Then comes a step on each, the policy's first."""
        batch, totals = self.prepared(batch), list[np.ndarray]()
        for chunk in chunks_of(batch, self.chunk_size):
            sums = self.sums_over(chunk)
            parts = [np.asarray(part, np.float64) for part in tf.nest.flatten(sums)]
            totals = list(map(np.add, totals, parts)) if totals else parts
            self.between_chunks()
        means, gradients = tf.nest.pack_sequence_as(sums, [total / len(batch.action) for total in totals])
        require_finite(means["loss"] + means.get("value_loss", 0.0))
        rate = self.learning_rate or 0.0
        self.execute(self._steps, gradients, [rate, self.value_learning_rate or rate], xla=False)
        self.count_updates(1)
        return {name: float(mean) for name, mean in means.items()}

    def sums_over(self, chunk: Steps) -> tuple[dict[str, np.ndarray], list[dict[int, np.ndarray]]]:
        """The metrics and each loss's gradients, summed over the rows."""
        return self.execute(self._sums, chunk, any_rows=True)

    def _sums(self, chunk: Steps) -> tuple[Metrics, list[Gradients]]:
        def on_device(*columns: tf.Tensor) -> tuple[Any, tuple[()]]:
            rows = tf.cast(tf.shape(columns[0])[0], tf.float32)
            with (
                tf.GradientTape(persistent=True) as tape,
                computing_in(self.precision, self.holdings.networks()),
            ):
                policy_losses, metrics = self.loss(tf.nest.pack_sequence_as(chunk, columns))
                require_one_for_each_row(policy_losses, columns[0])
                sums = {
                    name: rows * tf.reduce_mean(tf.cast(value, tf.float32))
                    for name, value in {**metrics, "loss": policy_losses}.items()
                }
                sums["loss"] += rows * sum(map(tf.reduce_sum, self.model.losses))
            objectives = [sums[name] for name in ("loss", "value_loss") if name in sums]
            return (
                sums,
                [_present(tape.gradient(each, self.optimizer.variables)) for each in objectives],
            ), ()

        return tf.nest.map_structure(tf.convert_to_tensor, self.devices.split(on_device, chunk)[0])

    def _steps(self, both: list[Gradients], rates: list[tf.Tensor]) -> None:
        for optimizer, by_position, rate in zip(
            (self.optimizer, self.value_optimizer), both, rates, strict=False
        ):
            if gradients := list(by_position.values()):
                variables = [self.optimizer.variables[position] for position in by_position]
                optimizer.apply(self.clip(gradients) if self.clip else gradients, rate, variables)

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
        `chunk_size` rows at a time. `options` are those of `Agent`."""
        super().__init__(model, optimizer, **options)
        if type(self).learn is not Agent.learn or self.reduction != "mean":
            raise TypeError(
                "PolicyGradient takes the mean over chunks in `update`, so override that instead."
            )
        self.value_learning_rate, self.value_optimizer = value_learning_rate, self.optimizer
        if value_optimizer is not None:
            self.value_optimizer = as_optimizer(
                value_optimizer, model, value_learning_rate or self.learning_rate
            )
        self.gamma, self.gae_lambda, self.value_target = gamma, gae_lambda, value_target
        self.chunk_size, self.distribution = chunk_size, distribution_of(self.spaces, model)
        self.between_chunks: Callable[[], None] = lambda: None
        """A run looks for signals here. If it raises, no step is taken."""

    def prepare(self, batch: Any) -> Steps:
        """`Transitions` must be in the order of play. Their advantages come from the present value head."""
        if not hasattr(batch, "advantage"):
            values_of = lambda observations: self.logits_and_values(observations)[1]  # noqa: E731
            batch = steps_of_transitions(batch, values_of, self.gae_lambda, self.value_target)
        numbers = {
            name: np.asarray(getattr(batch, name), np.float32) for name in ("advantage", "value_target")
        }
        return batch._replace(action=np.asarray(batch.action, np.int32), **numbers)

    def _forward(self, observations: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits, values = self.model(observations)
        return logits, values[:, 0]


def _present(gradients: Sequence[Any]) -> Gradients:
    return {at: tf.convert_to_tensor(each) for at, each in enumerate(gradients) if each is not None}


def distribution_of(spaces: Spaces | None, model: keras.Model) -> Distribution:
    """Without `spaces`, the actions are discrete, with one for each of the model's logits."""
    if spaces is None or spaces.discrete:
        return Softmax(spaces.action_size if spaces else model.output_shape[0][-1], _log_softmax)
    return Bernoulli(spaces.action_size) if spaces.multi_binary else MultiSoftmax(np.array(spaces.choices))


def _log_softmax(logits: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    logs = tf.nn.log_softmax(logits)
    return losses.of_actions(logs, actions), -tf.reduce_sum(tf.exp(logs) * logs, axis=-1)
