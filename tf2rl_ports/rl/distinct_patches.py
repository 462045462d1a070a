"""Convolutions that compute each distinct patch of a batch once.

Screens of one game are mostly alike, so on a CPU this saves most of the arithmetic. The result is that of the
ordinary layers, but for rounding. Shapes vary from call to call, so call it outside XLA.
"""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

# oneDNN generates code for each new shape of a product, so the shapes are kept few.
_ROW_MULTIPLE = 128


def convolve(images: tf.Tensor, layers: Sequence[keras.layers.Conv2D]) -> tf.Tensor:
    """uint8 [B, H, W, C], divided by 255 and passed through square, unpadded convolutions.

    The first layer's kernel must be a multiple of its stride. Throughout, a feature map is a `table` of
    distinct vectors, and `ids` [B, positions] that say which one stands where.
    """
    block = layers[0].strides[0]
    blocks, grid = _blocks(images, block)
    table, ids = _distinct(blocks)
    table = tf.cast(table, tf.float32) / 255
    for layer in layers:
        kernel, stride = layer.kernel.value, layer.strides[0]
        if layer is layers[0]:
            kernel, stride = _kernel_on_blocks(kernel, block), 1
        size = kernel.shape[0]
        positions = sliding_window_view(np.arange(np.prod(grid)).reshape(grid), (size, size))[
            ::stride, ::stride
        ]
        windows = _columns(tf.reshape(ids, (-1, np.prod(grid))), tf.constant(positions.ravel()))
        patches, ids = _distinct(tf.reshape(windows, (-1, size * size)))
        matrix = tf.reshape(kernel, (-1, layer.filters))
        inputs = tf.reshape(tf.gather(table, patches), (-1, matrix.shape[0]))
        table, grid = layer.activation(tf.nn.bias_add(inputs @ matrix, layer.bias.value)), positions.shape[:2]
    return tf.reshape(tf.gather(table, ids), (-1, *grid, layers[-1].filters))


def _distinct(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct rows, told apart by 64-bit fingerprints, and the number of each given row among them."""
    fingerprints, ids = tf.unique(tf.bitcast(tf.fingerprint(rows), tf.int64))
    count = (tf.size(fingerprints) // _ROW_MULTIPLE + 1) * _ROW_MULTIPLE
    examples = tf.maximum(tf.math.unsorted_segment_max(tf.range(tf.size(ids)), ids, count), 0)
    return tf.gather(rows, examples), tf.ensure_shape(ids, rows.shape[:1])


@tf.function(jit_compile=True, autograph=False)
def _columns(matrix: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """These shapes are fixed, and XLA gathers small items several times faster."""
    return tf.gather(matrix, numbers, axis=1)


def _blocks(images: tf.Tensor, size: int) -> tuple[tf.Tensor, tuple[int, ...]]:
    """One row for each square of pixels, and how many squares an image has down and across."""
    down, across, channels = images.shape[1] // size, images.shape[2] // size, images.shape[3]
    lines = tf.reshape(images[:, : down * size, : across * size], (-1, size * across, size * channels))
    order = np.arange(size * across).reshape(size, across).T.ravel()
    return tf.reshape(_columns(lines, tf.constant(order)), (-1, size * size * channels)), (down, across)


def _kernel_on_blocks(kernel: tf.Tensor, size: int) -> tf.Tensor:
    count, filters = kernel.shape[0] // size, kernel.shape[-1]
    parts = tf.transpose(tf.reshape(kernel, (count, size, count, -1)), (0, 2, 1, 3))
    return tf.reshape(parts, (count, count, -1, filters))
