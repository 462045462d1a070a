"""Keras models of every kind, as a user would write them."""

import gin
import keras
import numpy as np
import tensorflow as tf
from keras import layers


class Gate(keras.Layer):
    """It is not registered, and has no `get_config` of its own."""

    def __init__(self, units):
        super().__init__()
        self.value, self.gate = layers.Dense(units), layers.Dense(units, "sigmoid")

    def call(self, features):
        return self.value(features) * self.gate(features)


class Shift(keras.Layer):
    """Keras cannot rebuild a layer that was given an array."""

    def __init__(self, shift):
        super().__init__()
        self._shift = shift

    def call(self, features):
        return features + self._shift


class Subclassed(keras.Model):
    def __init__(self, parts, size):
        super().__init__()
        self.hidden, self.head = hidden_layers(parts.split()), layers.Dense(size)

    def call(self, features):
        for layer in self.hidden:
            features = layer(features)
        return self.head(features)


def adapted(width=4):
    """To other data each time, so that only the weights can carry its statistics."""
    layer = layers.Normalization()
    layer.adapt(np.random.normal(2, 3, (8, width)))
    return layer


PARTS = {
    "adapted": lambda: [adapted()],
    "batch_norm": lambda: [layers.BatchNormalization()],
    "dropout": lambda: [layers.Dropout(0.5)],
    "lambda": lambda: [layers.Lambda(lambda features: tf.tanh(features) + 1)],
    "own_code": lambda: [layers.Dense(4, lambda x: x * x, kernel_regularizer="l2")],
    "own_layers": lambda: [Gate(4), Shift(np.arange(4, dtype="f4"))],
    "twice": lambda: 2 * [layers.Dense(4, "tanh")],
    "inner_model": lambda: [keras.Sequential([layers.Dense(4, activity_regularizer="l2")])],
    "float64": lambda: [layers.Dense(4, dtype="float64")],
    "mixed_float16": lambda: [layers.Dense(4, dtype="mixed_float16")],
}
KINDS = ("functional", "sequential", "subclassed")


def hidden_layers(parts):
    return [layers.Flatten(), layers.Dense(4), *(layer for name in parts for layer in PARTS[name]())]


@gin.configurable
def generated(shape, size, kind="functional", parts=(), with_value=False):
    """Several parts of an observation are joined first."""
    is_dict = isinstance(shape, dict)
    inputs = {name: keras.Input(shape[name], name=name) for name in shape} if is_dict else keras.Input(shape)
    features = [layers.Flatten()(each) for each in keras.tree.flatten(inputs)]
    features = layers.Concatenate()(features) if len(features) > 1 else features[0]
    if kind == "subclassed":
        outputs = Subclassed(" ".join(parts), size)(features)
    elif kind == "sequential":
        outputs = keras.Sequential([*hidden_layers(parts), layers.Dense(size)])(features)
    else:
        outputs = features
        for layer in (*hidden_layers(parts), layers.Dense(size)):
            outputs = layer(outputs)
    outputs = keras.ops.tanh(outputs)  # An actor's must lie in [-1, 1].
    return keras.Model(inputs, [outputs, layers.Dense(1)(features)] if with_value else outputs)
