"""Pieces of network that several ports use."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl import encoders
from tf2rl_ports.user_code import users_error

_SMALLEST_IMAGE = 32
_USUAL_IMAGE = 64
NATURE_KERNELS = ((8, 4), (4, 2), (3, 1))

Kernel = tuple[int, int]
"""The size and the stride of a convolution."""
Kernels = Sequence[Kernel]
Scheme = Callable[[int], dict[str, keras.Initializer]]
"""From a layer's fan-in to its initializers."""


def is_image(shape: Sequence[int]) -> bool:
    """Whether this is the shape of an image for the ports' own convolutions, with its channels last."""
    return len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE


def observation_input(
    space: Any, convolutions: Kernels = (), of_bytes: keras.Layer | None = None
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A model's input for an observation, and its features as float32, with bytes scaled to [0, 1].

    They are an image [B, H, W, C] if the observation is one that suits the port's `convolutions`. Small images,
    and those among other parts, come encoded by convolutions of their own.
    `of_bytes` scales a plain Box of bytes in another way.
    """
    observation, by_name = _input_and_parts(space, of_bytes)
    parts = list(by_name.values())
    if not (getattr(space, "reading", None) or is_image(space.shape)):
        return observation, flattened(parts[0])
    if len(parts) == 1 and suits(parts[0].shape[1:], convolutions):
        return observation, parts[0]
    return observation, encoders.encode(parts)


def suits(shape: Sequence[int], convolutions: Kernels) -> bool:
    """Whether an image is for the port's own convolutions. If one of the usual size is too small for them, they
    are set wrongly, and the port says so."""
    return is_image(shape) and (fits(shape, convolutions) or min(shape[:2]) >= _USUAL_IMAGE)


def fits(shape: Sequence[int], convolutions: Kernels) -> bool:
    side = min(shape[:2])
    for kernel, stride in convolutions:
        side = (side - kernel) // stride + 1
    return side >= 1


def holds_images(space: Any) -> bool:
    reading = getattr(space, "reading", None)
    return any(field.axes for field in reading.fields) if reading else is_image(space.shape)


def flattened(features: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.Flatten()(features) if len(features.shape) != 2 else features


def dense_stack(
    features: Any, widths: Sequence[int], name: str, activation: str = "relu", scheme: Scheme = lambda _: {}
) -> Any:
    """Layers whose names count from `<name>1`."""
    for number, units in enumerate(widths, start=1):
        features = dense(features, units, f"{name}{number}", activation, scheme)
    return features


def dense(features: Any, units: int, name: str, activation: str | None, scheme: Scheme) -> Any:
    return keras.layers.Dense(units, activation, name=name, **scheme(features.shape[-1]))(features)


def conv(maps: Any, filters: int, kernel: Kernel, name: str, activation: str | None, scheme: Scheme) -> Any:
    initializers = scheme(kernel[0] ** 2 * maps.shape[-1])
    return keras.layers.Conv2D(filters, *kernel, activation=activation, name=name, **initializers)(maps)


def conv_stack(maps: Any, filters: Sequence[int], kernels: Kernels, scheme: Scheme = lambda _: {}) -> Any:
    """ReLU layers from `conv1` on, flattened."""
    for number, (count, kernel) in enumerate(zip(filters, kernels, strict=True), start=1):
        maps = conv(maps, count, kernel, f"conv{number}", "relu", scheme)
    return flattened(maps)


def fan_in_uniform(fan_in: int) -> dict[str, keras.Initializer]:
    """Torch's initializers for a layer: kernel and bias uniform within 1 / sqrt(fan_in) of zero."""
    return uniform_within(1 / math.sqrt(fan_in))


def uniform_within(limit: float) -> dict[str, keras.Initializer]:
    # An initializer object repeats its draw, so none is ever shared.
    return {
        f"{kind}_initializer": keras.initializers.RandomUniform(-limit, limit) for kind in ("kernel", "bias")
    }


def orthogonal(fan_in: int = 0) -> dict[str, keras.Initializer]:
    return {"kernel_initializer": keras.initializers.Orthogonal(math.sqrt(2))}


@keras.saving.register_keras_serializable("tf2rl_ports")
class Dueling(keras.Layer):
    """`Q = V + A - mean(A)`, from a value [B, 1] and advantages [B, A] (Wang et al. 2016)."""

    def call(self, value: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return value + advantages - keras.ops.mean(advantages, axis=-1, keepdims=True)


def users_network(
    build: Callable[..., Any], space: Any, size: int, output_shapes: Any, extra_input: int | None = None
) -> keras.Model:
    """Wraps the model that a user's `build(observation_shape, size)` returns, and checks its outputs' shapes.

    It is given float32 observations; several parts come as a dict, and so do their shapes.
    With `extra_input`, it is given a list: those, and a vector that wide.
    `output_shapes` is one output's shape or a list of several. A shape is a tuple without the batch axis, or a width.
    """
    observation, parts = _input_and_parts(space, for_user=True)
    scaled = parts if len(parts) > 1 else next(iter(parts.values()))
    extra = [] if extra_input is None else [keras.Input((extra_input,), name="action")]
    name = getattr(build, "name", "The network")
    shapes = keras.tree.map_structure(lambda part: part.shape[1:], scaled)
    try:
        network = build(shapes, size)
        outputs = network([scaled, *extra] if extra else scaled)
    except Exception as error:
        raise BadInput(
            f"{name} failed: {users_error(error)}\nIt is called with the observation's shape and the number of "
            "actions, and must return a Keras model."
        ) from error
    listed = output_shapes if isinstance(output_shapes, list) else [output_shapes]
    wanted = [shape if isinstance(shape, tuple) else (shape,) for shape in listed]
    given = [tuple(output.shape[1:]) for output in keras.tree.flatten(outputs)]
    if given != wanted:
        raise BadInput(f"{name} must give outputs of shape {_with_batch(wanted)}, not {_with_batch(given)}.")
    outputs = keras.tree.map_structure(_as_float32, outputs)
    return keras.Model([observation, *extra] if extra else observation, outputs)


def _as_float32(output: keras.KerasTensor) -> keras.KerasTensor:
    return output if output.dtype == "float32" else keras.ops.cast(output, "float32")


def _with_batch(shapes: Sequence[tuple[int, ...]]) -> str:
    return " and ".join(f"[{', '.join(map(str, ('batch', *shape)))}]" for shape in shapes)


def _input_and_parts(
    space: Any, of_bytes: keras.Layer | None = None, *, for_user: bool = False
) -> tuple[keras.KerasTensor, dict[str, keras.KerasTensor]]:
    observation = keras.Input(space.shape, dtype=np.dtype(space.dtype).name, name="observation")
    if reading := getattr(space, "reading", None):
        return observation, encoders.read_parts(observation, reading, for_user=for_user)
    if space.dtype == np.uint8:
        return observation, {"": (of_bytes or keras.layers.Rescaling(1 / 255))(observation)}
    return observation, {"": observation}
