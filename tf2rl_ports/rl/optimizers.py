"""TF1's optimizer rules, with its starting slot values and its place for epsilon.

The rate is an argument of each step, so that a schedule cannot freeze at its traced value and threads
cannot overwrite each other's. Create an optimizer in the same device scope as its variables.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import Decay, Positive
from tf2rl_ports.rl.weights import backing

Steps = list[tuple[tf.Tensor, int]]
"""Each gradient with its variable's position."""


class Optimizer:
    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._all = list(map(backing, variables))
        self.variables = list(self._all)
        """Those that it trains: all but the frozen ones."""
        self.slots: list[tf.Variable] = []
        """Everything that a checkpoint must hold."""
        self._named_slots: dict[str, list[tf.Variable]] = {}
        self._positions = {id(variable): position for position, variable in enumerate(self.variables)}
        self._constraints: dict[int, Any] = {}

    def apply(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        variables: Sequence[tf.Variable] | None = None,
    ) -> None:
        """One step on all variables, or on the given ones; the slots of the others stay as they are."""
        trained = set(map(id, self.variables))
        steps = [
            (tf.cast(gradient, tf.float32), self._positions[id(variable)])
            for gradient, variable in zip(gradients, variables or self.variables, strict=True)
            if id(variable) in trained
        ]
        self._take(steps, learning_rate)

    def loss_scale(self) -> tf.Tensor | float:
        """The factor on the loss while its gradient is taken, against underflow in float16. `apply` is given none."""
        return 1.0

    def freeze(self, variables: Sequence[Any]) -> None:
        """No step that is traced after this moves these variables. Their slots stay, unused."""
        frozen = {id(backing(variable)) for variable in variables}
        self.variables = [variable for variable in self.variables if id(variable) not in frozen]

    def holds(self, variable: Any) -> bool:
        return id(backing(variable)) in self._positions

    def obey_constraints(self, weights: Sequence[keras.Variable]) -> None:
        """Each step is then followed by the weight's Keras constraint, as in Keras's optimizers."""
        constrained = [each for each in weights if each.constraint and self.holds(each)]
        self._constraints |= {self._positions[id(backing(each))]: each.constraint for each in constrained}

    def slots_of(self, variable: Any) -> dict[str, tf.Variable]:
        """Under TF1's names; empty for a variable that is not this optimizer's."""
        position = self._positions.get(id(backing(variable)))
        if position is None:
            return {}
        return {name: slots[position] for name, slots in self._named_slots.items() if slots}

    def _take(self, steps: Steps, learning_rate: tf.Tensor | float) -> None:
        raise NotImplementedError

    def _descend(self, position: int, step: tf.Tensor) -> None:
        variable = self._all[position]
        variable.assign_sub(tf.cast(step, variable.dtype))
        if constraint := self._constraints.get(position):
            variable.assign(constraint(variable))

    def _new_slot(self, initial: tf.Tensor) -> tf.Variable:
        self.slots.append(tf.Variable(initial, trainable=False))
        return self.slots[-1]

    def _slot_per_variable(self, value: float) -> list[tf.Variable]:
        return [self._new_slot(tf.fill(variable.shape, float(value))) for variable in self.variables]


class RMSProp(Optimizer):
    """`weight -= rate * g / sqrt(mean_square + epsilon)`. TF1 starts the mean square at 1, Keras at 0."""

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        *,
        decay: float,
        epsilon: float,
        momentum: float = 0.0,
        centered: bool = False,
        initial_mean_square: float = 1.0,
    ) -> None:
        super().__init__(variables)
        self._decay, self._epsilon, self._momentum = decay, epsilon, momentum
        self.mean_squares = self._slot_per_variable(initial_mean_square)
        self._means = self._slot_per_variable(0.0) if centered else []
        self._velocities = self._slot_per_variable(0.0) if momentum else []
        self._named_slots = {"rms": self.mean_squares, "mg": self._means, "momentum": self._velocities}

    def _take(self, steps: Steps, learning_rate: tf.Tensor | float) -> None:
        for gradient, position in steps:
            variance = _average_into(self.mean_squares[position], tf.square(gradient), self._decay)
            if self._means:
                variance -= tf.square(_average_into(self._means[position], gradient, self._decay))
            step = learning_rate * gradient / tf.sqrt(variance + self._epsilon)
            if self._velocities:
                step += self._momentum * self._velocities[position]
                self._velocities[position].assign(step)
            self._descend(position, step)


class Adam(Optimizer):
    """Adam, with one step count for all variables. TF1 adds epsilon before the bias correction, PyTorch after.

    beta1: The decay of the mean gradient.
    beta2: The decay of the mean square.
    epsilon: What is added to the root of the mean square.
    epsilon_after_correction: Adds epsilon after the bias correction, as PyTorch does, and not before it.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        *,
        beta1: Decay = 0.9,
        beta2: Decay = 0.999,
        epsilon: Positive = 1e-8,
        epsilon_after_correction: bool = False,
    ) -> None:
        super().__init__(variables)
        self._epsilon_after_correction = epsilon_after_correction
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self.powers = self._new_slot(tf.ones([2]))
        self._means = self._slot_per_variable(0.0)
        self._mean_squares = self._slot_per_variable(0.0)
        self._named_slots = {"m": self._means, "v": self._mean_squares}

    def _take(self, steps: Steps, learning_rate: tf.Tensor | float) -> None:
        powers = self.powers * tf.constant([self._beta1, self._beta2], tf.float32)
        self.powers.assign(powers)
        correction = tf.sqrt(1.0 - powers[1])
        rate = learning_rate * correction / (1.0 - powers[0])
        epsilon = self._epsilon * correction if self._epsilon_after_correction else self._epsilon
        for gradient, position in steps:
            mean = _average_into(self._means[position], gradient, self._beta1)
            mean_square = _average_into(self._mean_squares[position], tf.square(gradient), self._beta2)
            self._descend(position, rate * mean / (tf.sqrt(mean_square) + epsilon))


class KerasOptimizer(Optimizer):
    """Any Keras optimizer behind this interface. Unless it `follows_rate`, it keeps its own rate or schedule."""

    def __init__(self, optimizer: keras.Optimizer, variables: Sequence[Any], *, follows_rate: bool) -> None:
        super().__init__(variables)
        self.keras, self._follows_rate, self._weights = optimizer, follows_rate, list(variables)
        self.inner = getattr(optimizer, "inner_optimizer", optimizer)
        """The one that holds the options, also under a `LossScaleOptimizer`."""
        if self.inner.gradient_accumulation_steps and tf.distribute.has_strategy():
            raise BadInput(
                "Keras cannot accumulate gradients on several devices. Use one, or a larger batch."
            )
        if not optimizer.built:
            optimizer.build(self._weights)
        self.slots = list(map(backing, optimizer.variables))

    def loss_scale(self) -> tf.Tensor | float:
        return self.keras.scale_loss(1.0)

    def _take(self, steps: Steps, learning_rate: tf.Tensor | float) -> None:
        weights = [self._weights[position] for _, position in steps]
        if self._follows_rate:
            self.keras.learning_rate.assign(learning_rate)

        def on_replica(gradients: list[tf.Tensor]) -> None:
            # Keras clips what each replica gives it, and then sums. So the first gives all, and the others zeros.
            is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
            scale = self.loss_scale() * tf.cast(is_first, tf.float32)
            pairs = zip(gradients, weights, strict=True)
            self.keras.apply([tf.cast(scale * each, weight.dtype) for each, weight in pairs], weights)

        if tf.distribute.in_cross_replica_context():
            tf.distribute.get_strategy().run(on_replica, ([gradient for gradient, _ in steps],))
        else:
            on_replica([gradient for gradient, _ in steps])


def as_optimizer(optimizer: Any, model: keras.Layer, learning_rate: float | None = None) -> Optimizer:
    """One of TF1's as it is, or one of Keras's for the model's trainable weights."""
    if not (model.built or model.weights):
        raise BadInput(
            f"{model.name} has no weights yet. Begin it with keras.Input, or call it once on a batch."
        )
    if any(output.dtype != "float32" for output in getattr(model, "outputs", ())):
        raise BadInput(f"The outputs of {model.name} must be float32. Give its last layer dtype='float32'.")
    if isinstance(optimizer, keras.Optimizer):
        return KerasOptimizer(optimizer, model.trainable_variables, follows_rate=learning_rate is not None)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"An optimizer must be a Keras one, or one of TF1's rules; not {optimizer!r}.")
    if learning_rate is None and not isinstance(optimizer, KerasOptimizer):
        raise ValueError(f"TF1's {type(optimizer).__name__} has no rate of its own: give a learning_rate.")
    optimizer.obey_constraints(model.trainable_variables)
    return optimizer


def clip_by_global_norm(gradients: Sequence[tf.Tensor], limit: float) -> list[tf.Tensor]:
    """Scales all gradients by `limit / max(global norm, limit)`."""
    norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(gradient)) for gradient in gradients]))
    scale = limit / tf.maximum(norm, limit)
    return [gradient * scale for gradient in gradients]


def _average_into(slot: tf.Variable, value: tf.Tensor, decay: float) -> tf.Tensor:
    # TF1's order of operations, all in float32. Its rounding shows at a decay of 0, where a tiny value is lost
    # entirely, and at Adam's 0.999, whose complement is then 1.3e-5 too small.
    average = slot + (value - slot) * (np.float32(1) - np.float32(decay))
    slot.assign(average)
    return average
