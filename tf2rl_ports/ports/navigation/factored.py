"""Two ways to pass the siamese layer's 16 MB kernel less often. They compute what the stock agents do.

Each view is embedded once in a cycle, for acting and for the update. And a dense kernel's gradient stays as its
factors `deltas.T @ inputs`, with a row for each example: it is clipped so, and multiplied out in RMSProp's pass.
"""

import types
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics
from tf2rl_ports.agents.nav_observations import as_batch

_MAX_UNROLLED_ROWS = 12  # beyond it, a matrix product pays for writing the gradient out


@dataclass(frozen=True)
class ClipEach:
    """Clips each tensor by its own norm."""

    limit: float

    def __call__(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.clip_by_norm(gradient, self.limit) for gradient in gradients]

    def of_factors(self, inputs: tf.Tensor, deltas: tf.Tensor) -> list[tf.Tensor]:
        """The kernel's two factors, and the bias's gradient. Both norms follow from the small Gram matrices."""
        of_deltas, of_inputs = (tf.matmul(factor, factor, transpose_b=True) for factor in (deltas, inputs))
        squared_norms = tf.stack([tf.reduce_sum(of_deltas * of_inputs), tf.reduce_sum(of_deltas)])
        scales = self.limit * tf.math.rsqrt(tf.maximum(squared_norms, self.limit**2))
        return [inputs, deltas * scales[0], tf.reduce_sum(deltas, axis=0) * scales[1]]


class Factored:
    """Acts and learns for a worker's agent, which has one head and one goal."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._weights = agent, agent.private_weights
        self._known: dict[bytes, tuple[np.ndarray, Any]] = {}
        """The embedding and the outputs of each history that `_weights` have met."""
        agent.numpy_network = self.outputs

    def outputs(self, observation: Any) -> Any:
        agent, key = self._agent, observation["history"].tobytes()
        if self._weights is not agent.private_weights:
            self._weights, self._known = agent.private_weights, {}
            self._goal = agent.execute(types.MethodType(_embed, agent), observation["target"])
        if key not in self._known:  # A collision may repeat a history.
            act = types.MethodType(_act, agent)
            self._known[key] = agent.execute(act, observation["history"], self._goal)
        return self._known[key][1]

    def update(self, batch: Any) -> dict[str, float]:
        seen = as_batch(batch.observation)
        if self._known:
            seen["goal"] = np.tile(self._goal, (len(batch.action), 1))
            if not hasattr(batch, "next_observation"):  # A rollout's histories have just been acted on.
                seen["embedding"] = np.array([self._known[each.tobytes()][0] for each in seen["history"]])
        return self._agent.update(batch._replace(observation=seen), types.MethodType(_learn, self._agent))


def _embed(agent: Any, stack: tf.Tensor) -> tf.Tensor:
    with agent.own_weights():
        return agent.model.embed(stack[None])[0]


def _act(agent: Any, history: tf.Tensor, goal: tf.Tensor) -> tuple[tf.Tensor, Any]:
    embedding = _embed(agent, history)
    with agent.own_weights():
        outputs = [each[0] for each in agent.model.outputs_of(0, embedding[None], goal[None])]
    return embedding, outputs if len(outputs) > 1 else outputs[0]


def _learn(agent: Any, batch: Any, learning_rate: tf.Tensor) -> Metrics:
    def step(factors: list[list[tf.Tensor]], learning_rate: tf.Tensor) -> None:
        gradients = [each for inputs, deltas, bias in factors for each in (_product(inputs, deltas), bias)]
        agent.optimizer.apply(gradients, learning_rate)

    if hasattr(batch, "next_observation"):  # All rows have one goal, which the network broadcasts.
        following = batch.next_observation
        batch = batch._replace(next_observation={**following, "target": following["target"][:1]})
    factors, metrics = _factors(agent, batch)
    with agent.shared.devices.as_default():
        agent.devices.fused(step)(factors, learning_rate)
    return metrics


def _factors(agent: Any, batch: Any) -> tuple[list[list[tf.Tensor]], Metrics]:
    """Of each layer that learns. Its deltas are the gradient of a probe: zeros that are added to its outputs."""
    network, seen = agent.model, batch.observation
    rows, layers = batch.action.shape[0] or tf.shape(batch.action)[0], network.layers_of(0)
    # The siamese layer has one more row, for the goal.
    probes = {each.name: tf.zeros((rows + int(each is layers[0]), each.bias.shape[0])) for each in layers}
    inputs = {"siamese": network.inputs_of(tf.concat([seen["history"], seen["target"][:1]], axis=0))}

    def probed(layer: keras.Layer, its_inputs: tf.Tensor) -> tf.Tensor:
        inputs[layer.name] = its_inputs
        return layer(its_inputs) + probes[layer.name]

    def call(observation: Any, training: bool = False) -> list[tf.Tensor]:
        histories = seen["embedding"] if "embedding" in seen else network.embed(seen["history"])
        goal = seen["goal"][:1] if "goal" in seen else network.embed(seen["target"][:1])
        embedded = tf.concat([histories, goal], axis=0) + probes["siamese"]
        return network.outputs_of(0, embedded[:-1], embedded[-1:], probed)

    trained = [layer.name for layer in layers if layer.trainable]
    vars(network)["call"] = call
    try:
        deltas, metrics = agent.gradients(agent.loss, batch, [probes[name] for name in trained])
    finally:
        del vars(network)["call"]
    pairs = [(inputs[name], each) for name, each in zip(trained, deltas, strict=True)]
    if batch.action.shape[0] is None:
        pairs = tf.nest.map_structure(lambda factor: _padded(factor, agent.usual_rows + 1), pairs)
    return [agent.clip.of_factors(*pair) for pair in pairs], metrics


def _padded(factor: tf.Tensor, rows: int) -> tf.Tensor:
    """Rows of zeros leave the product as it is, and let XLA compile one step for all short rollouts."""
    return tf.ensure_shape(tf.pad(factor, [[0, rows - tf.shape(factor)[0]], [0, 0]]), (rows, None))


def _product(inputs: tf.Tensor, deltas: tf.Tensor) -> tf.Tensor:
    """As a sum of outer products, which XLA fuses into whatever uses it."""
    if inputs.shape[0] > _MAX_UNROLLED_ROWS:
        return tf.matmul(deltas, inputs, transpose_a=True)
    return tf.add_n([deltas[row, :, None] * inputs[row] for row in range(inputs.shape[0])])
