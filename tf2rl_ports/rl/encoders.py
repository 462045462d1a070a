"""The first layers of a network: they unpack an observation, scale its parts, and encode the images among them.

A `reading` is an `envs.reading.Reading`, which an observation space carries unless it is a plain Box.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

_IMAGE_FEATURES = 128
_CONVOLUTIONS = {
    64: ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    16: ((16, 4, 2), (32, 3, 2)),
    1: ((16, 3, 1),),
}
"""Filters, kernel and stride, by the least side of the images that get them."""
_CLIP = 10.0
_LEAST_VARIANCE = 1e-8


@keras.saving.register_keras_serializable("tf2rl_ports")
class Unpack(keras.Layer):
    """Cuts one part out of packed observations [B, N], as float32."""

    def __init__(
        self, start: int, width: int, shape: Sequence[int], float_bytes: bool, **options: Any
    ) -> None:
        super().__init__(**options)
        self._start, self._width, self._shape, self._float_bytes = start, width, tuple(shape), float_bytes
        self.given: tf.Tensor | None = None
        """Stands in for the part while an export is traced."""

    def call(self, packed: tf.Tensor) -> tf.Tensor:
        part = packed[:, self._start : self._start + self._width]
        if self.given is not None:
            part = self.given
        elif self._float_bytes:
            part = tf.bitcast(tf.reshape(part, (-1, self._width // 4, 4)), tf.float32)
        return tf.reshape(tf.cast(part, tf.float32), (-1, *self._shape))

    def compute_output_spec(self, packed: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((packed.shape[0], *self._shape))


@keras.saving.register_keras_serializable("tf2rl_ports")
class RunningNormalization(keras.Layer):
    """Standardises the last axis by the mean and variance of all batches that were trained on, and clips.

    The statistics are weights, so they go wherever the network goes. Only `training=True` changes them.
    """

    def build(self, shape: tuple[int | None, ...]) -> None:
        statistic = functools.partial(self.add_weight, trainable=False, aggregation="mean")
        self.count = statistic((), "zeros", name="running_count")
        self.mean = statistic(shape[-1:], "zeros", name="running_mean")
        self.variance = statistic(shape[-1:], "ones", name="running_variance")

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        mean, variance = map(keras.ops.convert_to_tensor, (self.mean, self.variance))
        if training and self.trainable:
            mean, variance = self._include(tf.stop_gradient(values), mean, variance)
        return self.standardised(values, mean, variance, tf)

    @staticmethod
    def standardised(values: Any, mean: Any, variance: Any, xp: Any) -> Any:
        """`xp` is TensorFlow or NumPy."""
        return xp.minimum(xp.maximum((values - mean) / xp.sqrt(variance + _LEAST_VARIANCE), -_CLIP), _CLIP)

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return shape

    def _include(
        self, values: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Pools the moments so far with those of the batch, whose rows may lie on several devices."""
        rows = tf.reshape(values, (-1, values.shape[-1]))
        replicas = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None

        def total(each: tf.Tensor) -> tf.Tensor:
            own = tf.reduce_sum(each, axis=0)
            return replicas.all_reduce("SUM", own) if replicas else own

        added = total(tf.ones_like(rows[:, 0]))
        batch_mean = total(rows) / added
        batch_variance = total(tf.square(rows - batch_mean)) / added
        count = keras.ops.convert_to_tensor(self.count) + added
        weight, shift = added / count, batch_mean - mean
        mean += weight * shift
        variance = (1 - weight) * (variance + weight * tf.square(shift)) + weight * batch_variance
        for statistic, value in ((self.count, count), (self.mean, mean), (self.variance, variance)):
            statistic.assign(value)
        return mean, variance


def read_parts(
    observation: keras.KerasTensor, reading: Any, *, for_user: bool = False
) -> dict[str, keras.KerasTensor]:
    """Each part as float32: images as [B, H, W, C], and anything else as [B, N].

    `for_user`: a Box keeps its shape, and only bytes are scaled, as a user's own network has been promised.
    """
    parts, start = {}, 0
    for number, field in enumerate(reading.fields):
        part, scale, width = observation, field.scale, int(reading.width_of(field))
        if reading.packs:
            shape = field.space.shape if field.axes else (field.size,)
            float_bytes = width != int(field.size)
            part = Unpack(start, width, tuple(map(int, shape)), float_bytes, name=f"part{number}")(part)
            start += width
        as_given = for_user and not reading.packs
        if as_given and not reading.chosen_scale:
            scale = 1 / 255 if field.space.dtype == "uint8" else 1.0
        if field.choices:
            parts[field.name] = _one_hot(part, field.choices)
            continue
        part = keras.layers.Rescaling(scale)(part) if scale != 1 or part.dtype != "float32" else part
        if field.normalize or not as_given:
            part = _channels_last(part, field.axes) if field.axes else _reshaped(part, (field.size,))
        if field.normalize:
            part = RunningNormalization(name=f"normalize{number}")(part)
            part = _as_given(part, field) if as_given else part
        parts[field.name] = part
    return parts


def encode(parts: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    """One vector [B, N]: each image's features from convolutions of its own, beside the other parts."""
    vectors = [
        _image_features(part, f"image{number}") if len(part.shape) == 4 else part
        for number, part in enumerate(parts)
    ]
    return keras.layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]


def stored_part(field: Any, part: tf.Tensor) -> tf.Tensor:
    """`Field.stored` for a batch, in TensorFlow."""
    return tf.cast(tf.cast(part, tf.int64) - field.space.start if field.choices else part, field.dtype)


def pack_batch(observations: Any, reading: Any) -> tf.Tensor:
    """`Reading.pack` for a batch in the environment's own structure, in TensorFlow."""
    given = [functools.reduce(operator.getitem, field.path, observations) for field in reading.fields]
    parts = list(map(stored_part, reading.fields, given))
    if not reading.packs:
        return parts[0]
    widths = map(reading.width_of, reading.fields)
    columns = [
        tf.reshape(part if part.dtype == reading.dtype else tf.bitcast(part, tf.uint8), (-1, width))
        for part, width in zip(parts, widths, strict=True)
    ]
    return tf.concat(columns, axis=1)


def _image_features(image: keras.KerasTensor, name: str) -> keras.KerasTensor:
    side = min(image.shape[1:3])
    shapes = next(shapes for least, shapes in _CONVOLUTIONS.items() if side >= least)
    for number, (filters, kernel, stride) in enumerate(shapes, start=1):
        size = min(kernel, side)
        layer = keras.layers.Conv2D(filters, size, stride, activation="relu", name=f"{name}_conv{number}")
        image = layer(image)
    return keras.layers.Dense(_IMAGE_FEATURES, "relu", name=f"{name}_fc")(keras.layers.Flatten()(image))


def _one_hot(numbers: keras.KerasTensor, choices: Sequence[int]) -> keras.KerasTensor:
    numbers = keras.ops.cast(numbers, "int32")
    each = [keras.ops.one_hot(numbers[:, index], count) for index, count in enumerate(choices)]
    return keras.layers.Concatenate()(each) if len(each) > 1 else each[0]


def _image_order(rank: int, axes: Sequence[int]) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


def _channels_last(image: keras.KerasTensor, axes: Sequence[int]) -> keras.KerasTensor:
    image = _permuted(image, _image_order(len(image.shape) - 1, axes))
    return _reshaped(image, (*image.shape[1:3], math.prod(image.shape[3:])))


def _as_given(part: keras.KerasTensor, field: Any) -> keras.KerasTensor:
    shape = field.space.shape
    order = _image_order(len(shape), field.axes or ())
    part = _reshaped(part, tuple(shape[axis] for axis in order))
    return _permuted(part, [order.index(axis) for axis in range(len(shape))])


def _permuted(part: keras.KerasTensor, order: list[int]) -> keras.KerasTensor:
    return part if order == sorted(order) else keras.layers.Permute([axis + 1 for axis in order])(part)


def _reshaped(part: keras.KerasTensor, shape: tuple[int, ...]) -> keras.KerasTensor:
    return part if part.shape[1:] == shape else keras.layers.Reshape(shape)(part)
