"""A model's layers and weights by name, such as `dense1/kernel`: for warm starts, imports and freezing."""

import collections
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

Networks = Mapping[str, keras.Model]
"""Each under the prefix of its layers' names: "" for an agent's `model`, "critic/" for DDPG's critic."""


def named_layers(networks: Networks) -> dict[str, keras.Layer]:
    """The layers that have weights, those of inner models included."""
    found = {}
    for prefix, model in networks.items():
        seen: collections.Counter[str] = collections.Counter()
        for layer in {id(layer): layer for layer in _weighted_layers(model)}.values():
            name = _stable_name(layer)
            found[prefix + _numbered(name, seen)] = layer
    return found


def weights_of(layer: keras.Layer) -> dict[str, keras.Variable]:
    inner = {id(weight) for each in getattr(layer, "layers", ()) for weight in each.weights}
    is_model = isinstance(layer, keras.Model)
    own = [weight for weight in layer.weights if not (is_model and id(weight) in inner)]
    seen: collections.Counter[str] = collections.Counter()
    return {_numbered(re.sub(r"^variable_\d+$", "variable", each.name), seen): each for each in own}


def named_weights(networks: Networks) -> dict[str, keras.Variable]:
    return {
        f"{layer_name}/{name}": weight
        for layer_name, layer in named_layers(networks).items()
        for name, weight in weights_of(layer).items()
    }


def layer_of(weight_name: str) -> str:
    return weight_name.rpartition("/")[0]


def edge_weights(model: keras.Model) -> tuple[list[set[int]], set[int]]:
    """The ids of the weights that first meet each input of a functional model, and of those that make its first output.

    The traced graph is followed as far as the nearest kernels, so it sees into layers and models of any kind.
    """

    def call(inputs: Any, values: list[tf.Tensor]) -> tf.Tensor:
        with keras.StatelessScope(list(zip(model.weights, values, strict=True))):
            return keras.tree.flatten(model(inputs))[0]

    arguments = model.input, model.weights
    specs = keras.tree.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), arguments)
    graph = tf.function(call, autograph=False).get_concrete_function(*specs).graph
    inputs = [tensor.op for tensor in graph.inputs[: len(model.inputs)]]
    of_weights = [tensor.op for tensor in graph.inputs[len(inputs) :]]
    weights = dict(zip(of_weights, model.weights, strict=False))
    sources: dict[tf.Operation, set[tf.Operation]] = {op: {op} for op in (*inputs, *weights)}
    for op in graph.get_operations():
        sources.setdefault(op, set().union(*(sources[tensor.op] for tensor in op.inputs)))

    def nearest(start: tf.Operation, neighbours: Callable[[tf.Operation], list[tf.Operation]]) -> set[int]:
        found, reached = set(), [start]
        for op in reached:
            operands = [sources[tensor.op] for tensor in op.inputs]
            met = [weights[each] for operand in operands if operand <= weights.keys() for each in operand]
            found |= set(map(id, met))
            if op.type != "Shape" and all(weight.ndim < 2 for weight in met):
                reached += set(neighbours(op)).difference(reached)
        return found

    at_inputs = [
        nearest(op, lambda op: [each for out in op.outputs for each in out.consumers()]) for op in inputs
    ]
    return at_inputs, nearest(graph.outputs[0].op, lambda op: [tensor.op for tensor in op.inputs])


def _weighted_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    if weights_of(layer):
        yield layer
    for inner in layer.layers if isinstance(layer, keras.Model) else ():
        yield from _weighted_layers(inner)


def _stable_name(layer: keras.Layer) -> str:
    """Keras numbers unnamed layers through a whole process, so those are counted afresh in each network."""
    stem = re.sub(r"_\d+$", "", layer.name)
    return stem if stem.replace("_", "") == type(layer).__name__.replace("_", "").lower() else layer.name


def _numbered(name: str, seen: collections.Counter[str]) -> str:
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}_{seen[name] - 1}"
