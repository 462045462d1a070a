"""Collects a whole rollout of a tensor environment in one compiled call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.loops.collector import Collector
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.run.run import Run
from tf2rl_ports.tensor_envs.vector import Outcome, TensorVector, episodes_in

tnp = tf.experimental.numpy


class TensorCollector(Collector):
    """From the same noise, it gives the rollout that `Collector` does."""

    environments: TensorVector

    def collect(self, run: Run) -> Rollout | None:
        if self.steps:  # An attempt that stepped in Python was cut short in this rollout.
            self.observe()
            return super().collect(run)
        agent, rule, count = self.agent, self.rule, len(self.memory)
        noise = np.array([agent.distribution.noise((count,), self.rng) for _ in range(self.length)])
        self._first_memory = self.memory
        played = agent.execute(self._play, agent.one_step, self.environments.parts, self.memory, noise)
        self.environments.parts, self.memory, acted, outcome, cut_values, next_values = played
        outcome = Outcome(None, *outcome)
        for (step, environment), episode in episodes_in(outcome):
            run.record_game(episode, environment, agent_steps=run.agent_steps + (step + 1) * count)
        agent.agent_steps = run.agent_steps = run.agent_steps + self.length * count
        rewards = outcome.reward.astype(np.float64)
        if rule.normalizer:
            rewards = rule.normalizer(rewards, outcome.ended)
        observations, actions, values, parameters = acted
        columns = (observations, actions, values, rewards, outcome.ended, parameters, cut_values)
        return self.rollout_of(*(column.swapaxes(0, 1) for column in columns), next_values)  # type: ignore[call-arg]

    def _play(
        self, one_step: Callable[..., Any], parts: Sequence[tf.Tensor], memory: tf.Tensor, noise: tf.Tensor
    ) -> Any:
        """The steps' columns are [T, E, ...]."""
        distribution, environments = self.agent.distribution, self.environments

        def step(carried: Any, step_noise: tf.Tensor) -> Any:
            parts, memory = carried
            observations = environments.observe(parts)
            parameters, values, next_memory = one_step(observations, memory)
            actions = distribution.from_noise(parameters, step_noise, tnp)
            parts, outcome = environments.advance(parts, distribution.playable(actions, tnp))
            carried = parts, tf.where(outcome.ended[:, None], 0.0, next_memory)
            return carried, ((observations, actions, values, parameters), outcome, next_memory)

        (parts, memory), (acted, outcome, memories) = _scan(step, (list(parts), memory), noise)
        cut_values = zeros = tf.zeros_like(outcome.reward)
        if not self.rule.timeout_is_terminal:

            def values_after_steps() -> tf.Tensor:
                count = zeros.shape.num_elements()
                rows = (tf.reshape(each, (count, *each.shape[2:])) for each in (outcome[0], memories))
                return tf.where(outcome.cut_short, tf.reshape(one_step(*rows)[1], zeros.shape), 0.0)

            cut_values = tf.cond(tf.reduce_any(outcome.cut_short), values_after_steps, lambda: zeros)
        next_values = one_step(environments.observe(parts), memory)[1]
        return parts, memory, acted, tuple(outcome[1:]), cut_values, next_values


def _scan(step: Callable[[Any, tf.Tensor], Any], carried: Any, inputs: tf.Tensor) -> tuple[Any, Any]:
    """Unlike `tf.scan`, it stacks only what `step` gives beside what it carries."""
    traced = tf.function(step, autograph=False).get_concrete_function(carried, inputs[0])
    outputs = traced.structured_outputs[1]
    stacks = tf.nest.map_structure(
        lambda each: tf.TensorArray(each.dtype, inputs.shape[0], element_shape=each.shape), outputs
    )

    def body(index: tf.Tensor, carried: Any, stacks: Any) -> Any:
        carried, outputs = step(carried, inputs[index])
        written = tf.nest.map_structure(lambda stack, each: stack.write(index, each), stacks, outputs)
        return index + 1, carried, written

    _, carried, stacks = tf.while_loop(lambda index, *_: index < inputs.shape[0], body, (0, carried, stacks))
    return carried, tf.nest.map_structure(lambda stack: stack.stack(), stacks)
