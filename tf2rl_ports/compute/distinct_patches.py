"""Convolutions that compute each distinct patch of a batch once.

Screens of one game are mostly alike, so on a CPU this saves most of the arithmetic. The result is that of the
ordinary layers, but for rounding. Shapes vary from call to call, so call it outside XLA.
"""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

# oneDNN generates code for each new shape of a product, so the shapes are kept few.
_ROW_MULTIPLE = 128
MOST_DISTINCT = 0.5
"""Above this share of distinct patches, gathering them costs more than it saves."""
# A later layer with so few outputs an image has little to save, and oneDNN's convolution is slow on it.
_FEW_PLACES = 16
_WORDS = {1: tf.uint8, 2: tf.int16, 4: tf.int32, 8: tf.int64}


class Patches(NamedTuple):
    """What is distinct in a batch of images. It serves every network of the same shape."""

    blocks: tf.Tensor
    """The distinct squares of pixels, as wide as the first stride."""
    windows: list[tf.Tensor]
    """Each layer's distinct inputs, as numbers of the distinct outputs of the layer before."""
    layouts: list[tf.Tensor]
    """For each layer, [B, H, W]: which of its distinct outputs stands where."""
    images: tf.Tensor


class PatchPass:
    """Is called like `network`, within one trace. Passes that share `found` search a batch for its patches once."""

    def __init__(self, network: keras.Model, found: dict[Any, Patches]) -> None:
        self._layers, self._found = leading_convolutions(network), found
        (self._scaling,) = _sole_reader(network, network.inputs[0])
        maps, others = self._layers[-1].output, network.inputs[1:]
        self._rest = keras.Model([maps, *others] if others else maps, network.output)

    def __call__(self, inputs: Any, training: bool = False, mask: Any = None) -> Any:
        screens, *others = tf.nest.flatten(inputs)
        if screens.ref() not in self._found:
            self._found[screens.ref()] = find_patches(screens, self._layers)
        maps = convolve(self._found[screens.ref()], self._scaling, self._layers)
        return self._rest([maps, *others] if others else maps, training=training)


@contextlib.contextmanager
def through_patches(networks: Iterable[keras.Layer]) -> Iterator[None]:
    """For the passes that are traced within: each network that suits it takes the distinct-patch pass."""
    suited, found = list(filter(leading_convolutions, networks)), dict[Any, Patches]()
    try:
        with tf.init_scope():
            for network in suited:
                vars(network)["call"] = PatchPass(network, found)
        yield
    finally:
        for network in suited:
            vars(network).pop("call", None)


def leading_convolutions(network: keras.Model) -> list[keras.layers.Conv2D]:
    """The convolutions that the pass can replace; none unless the network is just what it assumes.

    That is uint8 screens, one scaling for all pixels, and a chain of plain convolutions from which nothing else reads.
    """
    if not isinstance(network, keras.Function) or network.inputs[0].dtype != "uint8":
        return []
    (scaling, *_), chain = _sole_reader(network, network.inputs[0]) or [None], []
    if not _is_plain_scaling(scaling):
        return []
    readers = _sole_reader(network, scaling.output)
    while readers and _is_plain_convolution(readers[0]):
        chain.append(readers[0])
        readers = _sole_reader(network, readers[0].output)
    return chain if chain and chain[0].kernel_size[0] % chain[0].strides[0] == 0 else []


def _sole_reader(network: keras.Model, tensor: keras.KerasTensor) -> list[Any]:
    """The one operation that takes the tensor, or none if there are several or it is an output."""
    readers = [
        operation
        for operation in network.operations
        if not isinstance(operation, keras.layers.InputLayer)
        and any(each is tensor for each in tf.nest.flatten(operation.input))
    ]
    return readers if len(readers) == 1 and not any(each is tensor for each in network.outputs) else []


def _is_plain_scaling(layer: Any) -> bool:
    is_float32 = type(layer) is keras.layers.Rescaling and layer.compute_dtype == "float32"
    return is_float32 and np.ndim(layer.scale) == np.ndim(layer.offset) == 0


def _is_plain_convolution(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and (layer.padding, layer.data_format, layer.groups) == ("valid", "channels_last", 1)
        and (len(set(layer.kernel_size)), len(set(layer.strides)), layer.dilation_rate) == (1, 1, (1, 1))
        and layer.activation in (keras.activations.relu, keras.activations.elu, keras.activations.linear)
        and layer.use_bias
        and layer.activity_regularizer is None
        and layer.compute_dtype == "float32"
    )


def find_patches(images: tf.Tensor, layers: Sequence[keras.layers.Conv2D]) -> Patches:
    """For uint8 [B, H, W, C] and square, unpadded layers. The first kernel is a multiple of its stride."""
    block = layers[0].strides[0]
    blocks, grid = _blocks(images, block)
    blocks, ids = _distinct(blocks)
    later = [(layer.kernel_size[0], layer.strides[0]) for layer in layers[1:] if not _is_small(layer)]
    distinct_windows: list[tf.Tensor] = []
    layouts: list[tf.Tensor] = []
    for size, stride in [(layers[0].kernel_size[0] // block, 1), *later]:
        positions = window_positions(grid, size, stride)
        if size == 1 and not layouts:  # The first layer's patches are the blocks.
            windows = tf.range(tf.shape(blocks)[0])[:, None]
        else:
            windows = _columns(tf.reshape(ids, (-1, math.prod(grid))), tf.constant(positions.ravel()))
            windows, ids = _distinct(tf.reshape(windows, (-1, size * size)))
        distinct_windows.append(windows)
        grid = positions.shape[:2]
        layouts.append(tf.reshape(ids, (images.shape[0] or -1, *grid)))
    return Patches(blocks, distinct_windows, layouts, images)


def convolve(patches: Patches, scaling: keras.Layer, layers: Sequence[keras.layers.Conv2D]) -> tf.Tensor:
    """The last layer's feature maps, for the scaled images.

    Deeper layers see more of a screen, so fewer of their patches repeat. The batch decides how many take this pass.
    """
    layers, small = layers[: len(patches.layouts)], layers[len(patches.layouts) :]

    def to_depth(depth: int) -> tf.Tensor:
        maps = _on_patches(patches, scaling, layers[:depth]) if depth else scaling(patches.images)
        for layer in layers[depth:]:
            maps = layer(maps)
        return maps

    pairs = zip(patches.windows, patches.layouts, strict=True)
    shares = [tf.shape(distinct)[0] / tf.size(layout) for distinct, layout in pairs]
    depth = tf.reduce_sum(tf.math.cumprod(tf.cast(tf.stack(shares) <= MOST_DISTINCT, tf.int32)))
    maps = tf.switch_case(depth, [functools.partial(to_depth, each) for each in range(len(layers) + 1)])
    for layer in small:
        maps = _as_one_product(layer, maps)
    return maps


def window_positions(grid: Sequence[int], size: int, stride: int) -> np.ndarray:
    """[down, across, size, size]: the places, numbered row by row, that each output of a convolution sees."""
    places = np.arange(math.prod(grid)).reshape(grid)
    return sliding_window_view(places, (size, size))[::stride, ::stride]


def _is_small(layer: keras.layers.Conv2D) -> bool:
    return math.prod(layer.output.shape[1:3]) <= _FEW_PLACES


def _as_one_product(layer: keras.layers.Conv2D, maps: tf.Tensor) -> tf.Tensor:
    grid, matrix = layer.input.shape[1:3], tf.reshape(layer.kernel.value, (-1, layer.filters))
    positions = window_positions(grid, layer.kernel_size[0], layer.strides[0])
    firsts = tf.range(maps.shape[0] or tf.shape(maps)[0]) * math.prod(grid)
    inputs = tf.reshape(_places(maps, firsts[:, None] + positions.ravel()), (-1, matrix.shape[0]))
    outputs = layer.activation(tf.nn.bias_add(inputs @ matrix, layer.bias.value))
    return tf.reshape(outputs, (-1, *layer.output.shape[1:]))


def _on_patches(patches: Patches, scaling: keras.Layer, layers: Sequence[keras.layers.Conv2D]) -> tf.Tensor:
    features = scaling(patches.blocks)
    for layer, windows in zip(layers, patches.windows, strict=False):
        kernel = layer.kernel.value
        if layer is layers[0]:
            kernel = _kernel_on_blocks(kernel, layer.strides[0])
        matrix = tf.reshape(kernel, (-1, layer.filters))
        inputs = tf.reshape(tf.gather(features, windows), (-1, matrix.shape[0]))
        features = layer.activation(tf.nn.bias_add(inputs @ matrix, layer.bias.value))
    return tf.gather(features, patches.layouts[len(layers) - 1])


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


@tf.function(jit_compile=True, autograph=False)
def _places(maps: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """The channels at these places, numbered through the whole batch. XLA's gradient is ten times as fast."""
    return tf.gather(tf.reshape(maps, (-1, maps.shape[-1])), tf.reshape(numbers, [-1]))


def _blocks(images: tf.Tensor, size: int) -> tuple[tf.Tensor, tuple[int, ...]]:
    """One row for each square of pixels, and how many squares an image has down and across."""
    height, width, channels = images.shape[1:]
    word = math.gcd(8, size * channels, width * channels)  # Moving bytes one by one is four times as slow.
    words = tf.bitcast(tf.reshape(images, (-1, word)), _WORDS[word])
    lines = tf.reshape(words, (-1, height, width * channels // word))
    squares = tf.bitcast(_squares(lines, size, size * channels // word), tf.uint8)
    return tf.reshape(squares, (-1, size * size * channels)), (height // size, width // size)


@tf.function(jit_compile=True, autograph=False)
def _squares(lines: tf.Tensor, height: int, width: int) -> tf.Tensor:
    down, across = lines.shape[1] // height, lines.shape[2] // width
    whole = lines[:, : down * height, : across * width]
    return tf.transpose(tf.reshape(whole, (-1, height, across, width)), (0, 2, 1, 3))


def _kernel_on_blocks(kernel: tf.Tensor, size: int) -> tf.Tensor:
    count, filters = kernel.shape[0] // size, kernel.shape[-1]
    parts = tf.transpose(tf.reshape(kernel, (count, size, count, -1)), (0, 2, 1, 3))
    return tf.reshape(parts, (count, count, -1, filters))
