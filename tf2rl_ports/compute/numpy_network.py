"""A small network's forward pass in NumPy. A dense one takes a thirtieth of a compiled call's time."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.distinct_patches import window_positions
from tf2rl_ports.compute.passes import leading_convolutions
from tf2rl_ports.rl.layers import Dueling


class NumpyNetwork:
    """Follows the model's own graph. `weights` is all of them end to end, and may be written to."""

    @staticmethod
    def computes(model: keras.Model, *, screens: bool = False) -> bool:
        """Whether the model has only layers that are known here, and gives the same outputs.

        It must take vectors; with `screens`, it must begin by scaling and convolving images of bytes.
        """
        if not isinstance(model, keras.Function) or len(model.inputs) != 1 or len(model.outputs) != 1:
            return False
        rng, shape = np.random.default_rng(0), (8, *model.input_shape[1:])
        if screens and (convolutions := leading_convolutions(model)):
            flatten, *rest = model.operations[2 + len(convolutions) :] or [None]
            rectified = all(layer.activation is keras.activations.relu for layer in convolutions)
            known = rectified and type(flatten) is keras.layers.Flatten
            examples = rng.integers(256, size=shape, dtype=np.uint8)
        elif not screens and model.inputs[0].dtype == "float32" and len(shape) == 2:
            rest, known, examples = model.operations[1:], True, rng.normal(size=shape).astype(np.float32)
        else:
            return False
        if not (known and all(map(_is_known, rest))):
            return False
        return np.allclose(list(map(NumpyNetwork(model), examples)), model(examples), rtol=1e-3, atol=1e-4)

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self.weights = np.zeros(model.count_params(), np.float32)
        parts = np.split(self.weights, np.cumsum([np.prod(each.shape) for each in model.weights]))
        views = {id(each): part.reshape(each.shape) for each, part in zip(model.weights, parts, strict=False)}
        places = {id(layer.output): place for place, layer in enumerate(model.operations)}
        self._steps = [
            _step(layer, [places[id(each)] for each in tf.nest.flatten(layer.input)], views)
            for layer in model.operations[1:]
        ]
        self.read_weights()

    def read_weights(self) -> None:
        self.weights[:] = np.concatenate([weight.numpy().ravel() for weight in self._model.weights])

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        values = [observation]
        for step in self._steps:
            values.append(step(values))
        return values[-1]


def _is_known(layer: Any) -> bool:
    if type(layer) is keras.layers.Dense:
        return layer.use_bias and layer.activation in (keras.activations.relu, keras.activations.linear)
    return type(layer) is Dueling


def _step(
    layer: Any, inputs: list[int], views: dict[int, np.ndarray]
) -> Callable[[list[np.ndarray]], np.ndarray]:
    first, last = inputs[0], inputs[-1]
    if type(layer) is Dueling:
        return lambda values: values[first] + values[last] - values[last].sum() / len(values[last])
    if type(layer) is keras.layers.Rescaling:
        return lambda values: values[first] * np.float32(layer.scale)
    if type(layer) is keras.layers.Flatten:
        return lambda values: values[first].ravel()
    kernel, bias = (views[id(each)] for each in layer.weights)
    if type(layer) is keras.layers.Conv2D:
        convolve = _convolution(layer, kernel, bias)
        return lambda values: convolve(values[first])
    if layer.activation is keras.activations.relu:
        zeros = np.zeros_like(bias)  # NumPy converts a Python number anew at each call.
        return lambda values: np.maximum(values[first].dot(kernel) + bias, zeros)
    return lambda values: values[first].dot(kernel) + bias


def _convolution(layer: Any, kernel: np.ndarray, bias: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """With ReLU. Its output has one row for each place, and its input may have too."""
    *grid, channels = layer.input.shape[1:]
    windows = window_positions(grid, layer.kernel_size[0], layer.strides[0]).ravel()
    matrix = kernel.reshape(-1, layer.filters)

    def convolve(maps: np.ndarray) -> np.ndarray:
        patches = maps.reshape(-1, channels).take(windows, axis=0).reshape(-1, len(matrix))
        return np.maximum(patches @ matrix + bias, 0)

    return convolve
