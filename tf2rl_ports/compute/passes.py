"""Puts the distinct-patch pass in the place of a network's convolutions, where that gives the same values."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tf2rl_ports.compute.distinct_patches import Patches, convolve, find_patches


class PatchPass:
    """Is called like `network`, within one trace. Passes that share `found` search a batch for its patches once."""

    def __init__(self, network: keras.Model, found: dict[Any, Patches]) -> None:
        self._layers, self._found = leading_convolutions(network), found
        maps, others = self._layers[-1].output, network.inputs[1:]
        self._rest = keras.Model([maps, *others] if others else maps, network.output)

    def __call__(self, inputs: Any, training: bool = False, mask: Any = None) -> Any:
        screens, *others = tf.nest.flatten(inputs)
        if screens.ref() not in self._found:
            self._found[screens.ref()] = find_patches(screens, self._layers)
        maps = convolve(self._found[screens.ref()], self._layers)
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

    That is uint8 screens, a division by 255, and a chain of plain convolutions from which nothing else reads.
    """
    if not isinstance(network, keras.Function) or network.inputs[0].dtype != "uint8":
        return []
    (scaling, *_), chain = _sole_reader(network, network.inputs[0]) or [None], []
    if type(scaling) is not keras.layers.Rescaling or (scaling.scale, scaling.offset) != (1 / 255, 0):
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
