"""Reading, restoring, copying and blending the variables of Keras models and optimizers."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import BadInput


def trainable(model: keras.Layer) -> list[tf.Variable]:
    """The TensorFlow variables behind a model's trainable weights, as tapes and optimizers take them."""
    return [weight.value for weight in model.trainable_variables]


def backing(variable: Any) -> tf.Variable:
    """The TensorFlow variable behind a Keras one."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def copy_of(model: keras.Model, *, same_weights: bool = True) -> keras.Model:
    """Another model of the same layers. Without `same_weights`, each is drawn afresh by its initializer."""
    try:
        copy = _cloned(model)
    except (NotImplementedError, TypeError, ValueError) as error:
        if not same_weights:
            raise BadInput(
                f"Keras cannot rebuild {model.name} from its config. For fresh weights, build it a second time."
            ) from error
        copy = _OnOtherWeights(model)
    if same_weights:
        blend_into(copy, model)
    return copy


def share_weights(one: keras.Layer, other: keras.Layer) -> bool:
    return not set(map(id, one.trainable_weights)).isdisjoint(map(id, other.trainable_weights))


def values_of(variables: Sequence[Any]) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


def restore(variables: Sequence[Any], values: Sequence[np.ndarray]) -> None:
    """Assigns saved values in order. Anything unmatched is an error, and then nothing is assigned."""
    built, saved = [tuple(variable.shape) for variable in variables], [value.shape for value in values]
    if built != saved:
        raise BadInput(
            f"The checkpoint does not fit the network: it holds shapes {saved}, and the network has {built}. "
            "If the network is your own, restore its code to what it was."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def load(model: keras.Layer, values: Sequence[np.ndarray]) -> None:
    """`restore`, for all of a model's variables."""
    restore(model.variables, values)
    finalize(model)


def finalize(model: keras.Layer) -> None:
    """Call after assigning weights, as Keras's loader does. Earlier traces keep the old `adapted` values."""
    for layer in _caching_layers(model):
        layer.finalize_state()


def adapted(model: keras.Layer) -> list[keras.Variable]:
    return [weight for layer in _caching_layers(model) for weight in layer.non_trainable_weights]


def share_statistics(target: keras.Layer, source: keras.Layer) -> None:
    """Copies what `adapt` has computed, which a compiled sync could not make the target's layers see."""
    for old, new in zip(_caching_layers(target), _caching_layers(source), strict=False):
        blend_into(old, new)


def blend_into(target: keras.Layer, source: keras.Layer, tau: float = 1.0) -> None:
    """`target = tau * source + (1 - tau) * target` for every weight; a plain copy by default.

    Integers and the statistics by which observations are normalised are always copied: a blend would fit no data.
    """
    statistics = set(map(id, adapted(source)))
    for old, new in zip(target.weights, source.weights, strict=True):
        is_statistic = id(new) in statistics or new.name.startswith("running_")
        copied = tau == 1.0 or is_statistic or "float" not in new.dtype
        old.value.assign(tf.identity(new.value) if copied else tau * new.value + (1.0 - tau) * old.value)
    if tf.executing_eagerly():
        finalize(target)


def _caching_layers(model: keras.Layer) -> list[keras.Layer]:
    """Those that compute with tensors made from their weights, as `Normalization` does."""
    return [layer for layer in model._flatten_layers() if hasattr(layer, "finalize_state") and layer.weights]


def _cloned(model: keras.Model) -> keras.Model:
    def rebuilt(layer: keras.Operation) -> keras.Operation:
        # A Lambda has no weights, and a rebuilt one would lose its function's globals.
        return layer if isinstance(layer, keras.layers.Lambda) else layer.from_config(layer.get_config())

    is_graph = isinstance(model, keras.Function | keras.Sequential)
    with warnings.catch_warnings(action="ignore"):  # That a config is not safe to save.
        copy = keras.models.clone_model(model, None, rebuilt, recursive=True) if is_graph else rebuilt(model)
        if not copy.built:
            copy.build_from_config(model.get_build_config())
    shapes = [[weight.shape for weight in each.weights] for each in (copy, model)]
    if shapes[0] != shapes[1] or share_weights(copy, model):
        raise ValueError("The clone has no weights of its own, of the same shapes.")
    return copy


class _OnOtherWeights(keras.Model):
    """Runs a model that Keras cannot clone, with its own weights in the place of the model's."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name=model.name, autocast=False)
        self._model = lambda: model  # As an attribute, its weights would count as this model's.
        # A layer lists its trainable weights first, so only a layer for each keeps the model's order.
        self._holders = [keras.Layer() for _ in model.weights]
        for holder, each in zip(self._holders, model.weights, strict=True):
            names = ("trainable", "regularizer", "constraint", "name", "aggregation")
            options = {name: getattr(each, name) for name in names}
            holder.add_weight(each.shape, "zeros", each.dtype, **options)
            holder.built = True
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Any:
        model = self._model()
        own = {id(theirs): ours for theirs, ours in zip(model.weights, self.weights, strict=True)}
        with keras.StatelessScope(list(zip(model.weights, self.weights, strict=True))) as scope:
            before = dict(scope.state_mapping)
            outputs = model(inputs, training=training)
        for each in model.variables:
            if (value := scope.get_current_value(each)) is not before.get(id(each)):
                own.get(id(each), each).assign(value)
        return outputs


def joined(variables: Sequence[Any]) -> tf.Tensor:
    """Variables of one type, end to end. Each input and output of a compiled call has a cost."""
    return tf.concat([tf.reshape(backing(each), [-1]) for each in variables], 0)


def assign_joined(variables: Sequence[tf.Variable], vector: tf.Tensor) -> None:
    parts = tf.split(vector, [each.shape.num_elements() for each in variables])
    for variable, part in zip(variables, parts, strict=True):
        variable.assign(tf.cast(tf.reshape(part, variable.shape), variable.dtype))
