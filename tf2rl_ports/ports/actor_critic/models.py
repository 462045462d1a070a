"""The origin's six models, and their layers: spatial softmax, what-and-where, local weight sharing, LPQ and GLPQ."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from keras.initializers import Constant, RandomUniform

from tf2rl_ports.config.parts import Options

Distance = Literal["euc2", "man"]

_VARIANTS = 3


@keras.saving.register_keras_serializable("tf2rl_ports")
class SpatialSoftmax(keras.Layer):
    """Where each channel is active (Levine et al. 2015). [N, H, W, C] -> [N, 2C]: columns, then rows."""

    def build(self, shape: Any) -> None:
        _, height, width, channels = shape
        self.temperature = self.add_weight((channels,), Constant(0.1), name="temperature")
        grid = np.meshgrid(np.linspace(-0.5, 0.5, width), np.linspace(-0.5, 0.5, height))
        self._coordinates = np.reshape(grid, (2, -1)).astype(np.float32)

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        channels = maps.shape[-1]
        positions = tf.reshape(maps, (-1, self._coordinates.shape[1], channels))
        presence = tf.nn.softmax(positions / self.temperature, axis=1)
        return tf.reshape(tf.einsum("kp,npc->nkc", self._coordinates, presence), (-1, 2 * channels))


@keras.saving.register_keras_serializable("tf2rl_ports")
class WhatAndWhere(SpatialSoftmax):
    """The first half of the channels flattened, then the spatial softmax of the others."""

    def build(self, shape: Any) -> None:
        self._what = shape[-1] // 2
        super().build((*shape[:-1], shape[-1] - self._what))

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        what = tf.reshape(maps[..., : self._what], (-1, self._coordinates.shape[1] * self._what))
        return tf.concat([what, super().call(maps[..., self._what :])], axis=-1)


@keras.saving.register_keras_serializable("tf2rl_ports")
class LocalWeightSharing(keras.Layer):
    """A convolution in which each filter has three variants, each strongest around a centre of its own."""

    def __init__(self, filters: int, size: int, stride: int, glorot: bool, **options: Any) -> None:
        super().__init__(**options)
        self._filters, self._size, self._stride, self._glorot = filters, size, stride, glorot

    def build(self, shape: Any) -> None:
        area, inputs, channels = self._size**2, shape[-1], _VARIANTS * self._filters
        kernel_limit = bias_limit = 1 / math.sqrt(area * inputs)
        if self._glorot:
            kernel_limit, bias_limit = math.sqrt(6 / (area * (inputs + channels))), math.sqrt(3 / channels)
        kernel_shape = (self._size, self._size, inputs, channels)
        self.kernel = self.add_weight(kernel_shape, RandomUniform(-kernel_limit, kernel_limit), name="kernel")
        self.bias = self.add_weight((channels,), RandomUniform(-bias_limit, bias_limit), name="bias")
        names = ("centre_x", "centre_y")
        self.centres = [self.add_weight((channels,), RandomUniform(0, 1), name=name) for name in names]
        identity = {"m11": "ones", "m12": "zeros", "m21": "zeros", "m22": "ones"}
        self.metric = [self.add_weight((channels,), start, name=name) for name, start in identity.items()]

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        variants = tf.nn.bias_add(tf.nn.conv2d(maps, self.kernel, self._stride, "VALID"), self.bias)
        height, width = variants.shape[1:3]
        dx = self.centres[0] - tf.linspace(0.0, 1.0, width)[None, :, None]
        dy = self.centres[1] - tf.linspace(0.0, 1.0, height)[:, None, None]
        m11, m12, m21, m22 = self.metric
        closeness = -tf.square(m11 * dx + m12 * dy) - tf.square(m21 * dx + m22 * dy)
        by_filter = (-1, height, width, self._filters, _VARIANTS)
        shares = tf.nn.softmax(tf.reshape(closeness, by_filter))
        return tf.reduce_sum(shares * tf.reshape(variants, by_filter), axis=-1)


@keras.saving.register_keras_serializable("tf2rl_ports")
class LPQ(keras.Layer):
    """Learning policy quantization: an action is as likely as its prototypes are near. Gives logits."""

    def __init__(
        self, actions: int, per_action: int, distance: Distance, temperature: float, **options: Any
    ) -> None:
        super().__init__(**options)
        self._actions, self._per_action, self._distance = actions, per_action, distance
        self.temperature = self.add_weight((), Constant(temperature), trainable=False, name="temperature")

    def build(self, shape: Any) -> None:
        limit, rows = 1 / math.sqrt(shape[-1]), self._actions * self._per_action
        self.prototypes = self.add_weight((rows, shape[-1]), RandomUniform(-limit, limit), name="prototypes")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        # The softmax of these is one softmax over all prototypes, summed by action.
        return tf.reduce_logsumexp(self.temperature * self.similarities(features), axis=-1)

    def similarities(self, features: tf.Tensor) -> tf.Tensor:
        """[N, A, prototypes per action]"""
        differences = features[:, None] - self.prototypes
        distances = tf.square(differences) if self._distance == "euc2" else tf.abs(differences)
        return -tf.reshape(tf.reduce_sum(distances, axis=-1), (-1, self._actions, self._per_action))


@keras.saving.register_keras_serializable("tf2rl_ports")
class GLPQ(LPQ):
    """Generalized LPQ: each similarity is taken relative to the best among the other actions' prototypes."""

    def similarities(self, features: tf.Tensor) -> tf.Tensor:
        own = super().similarities(features)
        best = tf.reduce_max(own, axis=-1)[:, None]
        is_own = np.eye(self._actions, dtype=bool)
        rival = tf.reduce_max(tf.where(is_own, -np.inf, best), axis=-1, keepdims=True)
        return tf.math.divide_no_nan(own - rival, tf.abs(own) + tf.abs(rival))


def glpq_temperature(probability: float, actions: int) -> float:
    """The temperature at which a perfect match gives its action this probability."""
    return 0.5 * math.log(probability * (actions - 1) / (1 - probability))


@dataclass(frozen=True)
class Architecture:
    """Every model is convolutions, a summary of their maps, the dense layer `fc`, and two heads."""

    kernels: tuple[tuple[int, int], ...] = ((8, 4), (4, 2), (3, 1))
    """Size and stride of each convolution. The third, the Nature network's, needs a third `conv_filters`."""
    local_weight_sharing: Literal["glorot", "fan_in"] | None = None
    """The initializer of LWS layers, or None for plain convolutions."""
    last_relu: bool = True
    summary: type[SpatialSoftmax] | None = None
    """None flattens the maps."""
    head: Literal["dense", "lpq", "glpq"] = "dense"

    @property
    def needs_images(self) -> bool:
        return bool(self.local_weight_sharing or self.summary)


def a3clws(*, initializer: Literal["glorot", "fan_in"] = "fan_in") -> Architecture:
    """Local weight sharing. The origin leaves these layers at Glorot's initializer, unlike its others.

    initializer: The first weights of the layers with local weight sharing.
    """
    return Architecture(local_weight_sharing=initializer)


_FINE_KERNELS = ((5, 3), (3, 2), (3, 1))
MODELS: Options = {
    "a3cff": lambda: Architecture(),
    "a3clpq": lambda: Architecture(head="lpq"),
    "a3cglpq": lambda: Architecture(head="glpq"),
    "a3css": lambda: Architecture(_FINE_KERNELS, last_relu=False, summary=SpatialSoftmax),
    "a3cww": lambda: Architecture(_FINE_KERNELS, summary=WhatAndWhere),
    "a3clws": a3clws,
}
