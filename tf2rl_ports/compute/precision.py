"""Mixed precision for updates: hidden layers multiply in bfloat16, while weights and outputs stay float32."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal

import keras
import tensorflow as tf

Precision = Literal["float32", "bfloat16"]

_PRODUCTS = (keras.layers.Conv2D, keras.layers.Dense)
_BETWEEN = (keras.layers.Rescaling, keras.layers.ReLU, keras.layers.Activation, keras.layers.Flatten)


@contextlib.contextmanager
def computing_in(precision: Precision, networks: Iterable[keras.Layer]) -> Iterator[None]:
    """For the passes that are traced within. Acting stays in float32, since one row would not repay the casts."""
    reduced = [] if precision == "float32" else [each for net in networks for each in hidden_layers(net)]
    policies = [layer.dtype_policy for layer in reduced]
    try:
        for layer in reduced:
            layer.dtype_policy = "mixed_bfloat16"
        yield
    finally:
        for layer, policy in zip(reduced, policies, strict=True):
            layer.dtype_policy = policy


def hidden_layers(network: keras.Layer) -> list[keras.Layer]:
    """The standard layers that feed only further ones, up to a head. A subclassed model hides its graph."""
    if isinstance(network, keras.Sequential) and network.built:
        network = keras.Model(network.inputs, network.outputs)
    if not isinstance(network, keras.Function):
        return []
    found: list[keras.Layer] = []
    feed_a_product, need_float32 = set[int](), set(map(id, network.outputs))
    for operation in reversed(network.operations):
        inputs = set(map(id, tf.nest.flatten(operation.input)))
        outputs = set(map(id, tf.nest.flatten(operation.output)))
        is_hidden = bool(outputs & feed_a_product) and not outputs & need_float32
        if is_hidden and type(operation) in (*_PRODUCTS, *_BETWEEN):
            found.append(operation)
        found += hidden_layers(operation)
        if is_hidden or type(operation) in _PRODUCTS:
            feed_a_product |= inputs
        # A layer casts what it is given, but a bare operation does not.
        if not isinstance(operation, keras.Layer):
            need_float32 |= inputs
    return found
