"""A small network's forward pass in NumPy. A dense one takes a tenth of a compiled call's time."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.distinct_patches import leading_convolutions, window_positions
from tf2rl_ports.rl.encoders import RunningNormalization
from tf2rl_ports.rl.heads import WithLogDeviations
from tf2rl_ports.rl.layers import Dueling

Step = Callable[..., np.ndarray]

# NumPy would convert a Python number anew at each call.
_ZERO = np.zeros((), np.float32)
_ACTIVATIONS: dict[Any, Step] = {
    keras.activations.linear: lambda values: values,
    keras.activations.relu: lambda values: np.maximum(values, _ZERO),
    keras.activations.tanh: np.tanh,
}


class NumpyNetwork:
    """Follows the model's own graph. `weights` is all of them end to end, and may be written to.

    It takes one observation, or a batch of vectors.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self.weights = np.zeros(model.count_params(), np.float32)
        parts = np.split(self.weights, np.cumsum([np.prod(each.shape, dtype=int) for each in model.weights]))
        views = {id(each): part.reshape(each.shape) for each, part in zip(model.weights, parts, strict=False)}
        places = {id(layer.output): place for place, layer in enumerate(model.operations)}
        self._steps = [
            (
                _step(layer, *(views[id(each)] for each in layer.weights)),
                [places[id(each)] for each in tf.nest.flatten(layer.input)],
            )
            for layer in model.operations[1:]
        ]
        self._outputs = [places[id(each)] for each in model.outputs]
        self.read_weights()

    @classmethod
    def for_agent(cls, agent: Any) -> "NumpyNetwork | None":
        """None unless the agent acts on its model's outputs as they are."""
        is_stock = not agent.overrides("policy_outputs", "one_step", "forward")
        return cls.of(agent.model) if is_stock and agent.devices.execution == "fast" else None

    @classmethod
    def of(cls, model: keras.Model) -> "NumpyNetwork | None":
        """None unless the model has only layers that are known here, and they give the same outputs.

        It must take vectors, or begin by scaling and convolving images of bytes.
        """
        if not isinstance(model, keras.Function) or len(model.inputs) != 1:
            return None
        rng, shape = np.random.default_rng(0), (8, *model.input_shape[1:])
        if leading_convolutions(model):
            examples = rng.integers(256, size=shape, dtype=np.uint8)
        elif model.inputs[0].dtype == "float32" and len(shape) == 2:
            examples = rng.normal(size=shape).astype(np.float32)
        else:
            return None
        try:
            network = cls(model)
            ours = [np.concatenate(tf.nest.flatten(network(example))) for example in examples]
        except (AttributeError, KeyError, ValueError):
            return None
        theirs = np.concatenate(tf.nest.flatten(model(examples)), axis=1)
        is_alike = np.shape(ours) == theirs.shape and np.allclose(ours, theirs, rtol=1e-3, atol=1e-4)
        return network if is_alike else None

    def __call__(self, observation: np.ndarray) -> Any:
        values = [observation]
        for step, inputs in self._steps:
            output = step(values[inputs[0]]) if len(inputs) == 1 else step(*(values[at] for at in inputs))
            values.append(output)
        return values[-1] if len(self._outputs) == 1 else [values[at] for at in self._outputs]

    def read_weights(self) -> None:
        self.weights[:] = np.concatenate([weight.value.numpy().ravel() for weight in self._model.weights])


def _step(layer: Any, *weights: np.ndarray) -> Step:
    """Raises `KeyError` or `ValueError` for a layer that is not known."""
    kind = type(layer)
    if layer.compute_dtype != "float32":
        raise KeyError(layer.compute_dtype)
    if kind is keras.layers.Dense:
        (kernel, bias), activation = weights, _ACTIVATIONS[layer.activation]
        return lambda values: activation(values.dot(kernel) + bias)
    if kind is keras.layers.Activation:
        return _ACTIVATIONS[layer.activation]
    if kind is Dueling:
        return lambda value, each: value + each - each.sum(axis=-1, keepdims=True) / each.shape[-1]
    if kind is RunningNormalization:
        _, mean, variance = weights
        return lambda values: layer.standardised(values, mean, variance, np)
    if kind is WithLogDeviations and layer.mean_limit is None:
        return lambda means: np.concatenate([means, np.zeros_like(means) + weights[0]], axis=-1)
    if kind is keras.layers.Rescaling:
        return lambda values: values * np.float32(layer.scale) + np.float32(layer.offset)
    if kind is keras.layers.Flatten and len(layer.input.shape) == 4:
        return np.ravel
    if kind is keras.layers.Conv2D and layer.padding == "valid":
        return _convolution(layer, *weights)
    raise KeyError(kind)


def _convolution(layer: Any, kernel: np.ndarray, bias: np.ndarray) -> Step:
    """Its output has one row for each place, and its input may have too."""
    *grid, channels = layer.input.shape[1:]
    windows = window_positions(grid, layer.kernel_size[0], layer.strides[0]).ravel()
    matrix, activation = kernel.reshape(-1, layer.filters), _ACTIVATIONS[layer.activation]

    def convolve(maps: np.ndarray) -> np.ndarray:
        patches = maps.reshape(-1, channels).take(windows, axis=0).reshape(-1, len(matrix))
        return activation(patches @ matrix + bias)

    return convolve
