"""What agents with a stochastic policy share: a distribution over actions, a value, and perhaps an LSTM."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Loss, Metrics
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.rl.distributions import Distribution, Gaussian, Softmax, distribution_for
from tf2rl_ports.rl.heads import memory_size
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.rollouts import Rollout, checked, for_devices
from tf2rl_ports.rl.transitions import Transitions, as_arrays


class OnPolicyAgent(Agent):
    """Learns from a `Rollout`. `model` maps observations to the policy's parameters [N, P] and values [N, 1].

    One that gives only the parameters has values of zero. A recurrent one maps `[observations, memory, first]`
    to parameters, values and the memory afterwards.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        distribution: Distribution | None = None,
        **options: Any,
    ) -> None:
        """The distribution by default suits `spaces`, or is a softmax. `options` are those of `Agent`."""
        super().__init__(model, optimizer, **options)
        self.action_rule = self.distribution = distribution or _distribution_of(model, self.spaces)
        self.memory = np.zeros((1, memory_size(model)), np.float32)
        if self.memory.size and self.overrides("policy_outputs"):
            raise BadInput("With an LSTM, `policy_outputs` has no memory to work on. Override `one_step`.")
        self.drawn: np.ndarray | None = None
        """The latest draw of `explore`, before it was clipped to the bounds."""

    def one_step(self, observations: Any, memory: Any) -> tuple[Any, Any, Any]:
        """For one observation of each of E environments, as TensorFlow code: the policy's parameters [E, P], the
        values [E] and the next memory."""
        with self.own_weights():
            if memory_size(self.model):
                *outputs, memory = self.model([observations, memory, tf.zeros_like(memory[:, 0])])
            else:
                outputs = tf.nest.flatten(self.model(observations))
                if self.overrides("policy_outputs") and not self.overrides("one_step"):
                    outputs[0] = self.policy_outputs(observations)
        return outputs[0], outputs[1][:, 0] if outputs[1:] else tf.zeros_like(outputs[0][:, 0]), memory

    def forward(self, observations: np.ndarray, memory: np.ndarray) -> tuple[Any, Any, Any]:
        """`one_step`, on arrays."""
        if self.numpy_network:
            parameters, values = self.numpy_network(observations)
            return parameters, values[:, 0], memory
        any_rows = self.rows_vary and len(observations) > 1
        return self.execute(self.one_step, observations, memory, any_rows=any_rows)

    def policy_outputs(self, observations: Any) -> tf.Tensor:
        if self.overrides("one_step"):
            return self.one_step(observations, None)[0]
        return tf.nest.flatten(self.model(observations))[0]

    def outputs(self, observation: Any) -> np.ndarray:
        parameters, _, self.memory = self.forward(np.asarray(observation)[None], self.memory)
        return parameters[0]

    def explore(self, observation: Any, rng: np.random.Generator) -> Any:
        self.drawn = self.distribution.sample(self.outputs(observation), rng)
        return self.distribution.playable(self.drawn)

    def reset(self) -> None:
        self.memory = np.zeros_like(self.memory)

    def as_policy(self) -> Policy:
        if not self.memory.size:
            return super().as_policy()
        assert self.spaces
        return Policy(
            self.model,
            self.spaces,
            self.action_rule,
            lambda *given: self.one_step(*given)[::2],
            self.memory.size,
        )

    def prepare(self, batch: Rollout | Transitions) -> Rollout:
        """Takes `Transitions` too, as rollouts of one step."""
        if isinstance(batch, Transitions) and not self.memory.size:
            steps = as_arrays(batch)
            forward = functools.partial(self.execute, self.one_step, any_rows=True)
            returns = steps.reward + steps.discount * forward(steps.next_observation, self.memory)[1]
            parameters, values, _ = forward(steps.observation, self.memory)
            rollout = Rollout(steps.observation, steps.action, returns, value=values)
            batch = checked(rollout, self.distribution, 0)
            return batch._replace(log_probability=self.log_probabilities(parameters, batch.action))
        return checked(batch, self.distribution, self.memory.size)

    def log_probabilities(self, parameters: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.execute(self.distribution.likelihood, parameters, actions, any_rows=self.rows_vary)[0]

    def gradients(
        self, loss: Loss, batch: Any, variables: Sequence[tf.Variable]
    ) -> tuple[list[tf.Tensor], Metrics]:
        return super().gradients(*for_devices(loss, batch, len(self.devices)), variables)


def _distribution_of(model: keras.Model, spaces: Spaces | None) -> Distribution:
    """Checks that the model's outputs suit it."""
    distribution = distribution_for(spaces.action) if spaces else None
    if not isinstance(model, keras.Function | keras.Sequential):
        if distribution is None:
            raise ValueError(
                "The outputs of a subclassed model are unknown: give `spaces` or `distribution`."
            )
        return distribution
    widths = [output.shape[-1] for output in model.outputs]
    distribution = distribution or Softmax(widths[0])
    wanted = [distribution.width * (2 if isinstance(distribution, Gaussian) else 1), 1]
    if widths[:2] != wanted[: len(widths)] or len(widths) > (3 if memory_size(model) else 2):
        raise ValueError(
            f"The model must give the policy's parameters and a value, of widths {wanted}, not {widths}. "
            "The parameters are logits, or for Box actions the means and then the log deviations."
        )
    return distribution
