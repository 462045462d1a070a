"""What an agent holds in its attributes: networks, optimizers, variables and plain values. All of it is saved."""

import collections
import contextlib
import copy
import fnmatch
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.named_weights import Networks, named_layers
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.state import State
from tf2rl_ports.state.attributes import Attributes

if TYPE_CHECKING:
    from tf2rl_ports.agents.base import Agent

_NOT_SAVED = ("latest", "target_pairs", "private_weights", "numpy_network", "details", "use_xla")


class Holdings:
    def __init__(self, agent: "Agent") -> None:
        self._agent, self._attributes = agent, Attributes(agent)
        self._of_shared = dict(vars(agent.shared))
        self._adapted: list[bytes] = []

    def follow_shared(self) -> None:
        """Gives a thread's copy what has been assigned to the shared agent meanwhile, as by a callback."""
        now = dict(vars(self._agent.shared))
        assigned = {name: new for name, new in now.items() if self._of_shared.get(name) is not new}
        vars(self._agent).update(assigned)
        self._of_shared = now

    def networks(self) -> list[keras.Layer]:
        return self._held(keras.Layer)

    def optimizers(self) -> list[Optimizer]:
        return self._held(Optimizer)

    def trained_networks(self) -> Networks:
        """Each under the prefix of its layers' names: for warm starts and frozen layers."""
        networks = {"": self._agent.model}
        for name, held in vars(self._agent).items():
            known = {id(weight) for network in networks.values() for weight in network.weights}
            further = [each for each in held.weights if id(each) not in known] if _is_layer(held) else []
            if any(optimizer.holds(weight) for optimizer in self.optimizers() for weight in further):
                networks[f"{name}/"] = held
        return networks

    def with_networks_of(self, state: State) -> Networks:
        """`trained_networks`, with the values in the state of this agent or of a subclass."""
        held = [getattr(self._agent, name) for name in self._agent.saved_in_order]
        variables = _variables_in(list(itertools.takewhile(_is_layer, held)))
        weights.restore(variables, state["training_variables"][: len(variables)])
        return {prefix: each for prefix, each in self.trained_networks().items() if each in held}

    def variables(self) -> list[tf.Variable]:
        every = _variables_in([value for name, value in vars(self._agent).items() if name not in _NOT_SAVED])
        return list({id(each): each for each in map(weights.backing, every)}.values())

    def acting_variables(self) -> list[tf.Variable]:
        """What a copy in another process needs in order to act: the model's, and any that a subclass holds."""
        return [*self._agent.model.variables, *(each for added in self._by_name().values() for each in added)]

    def plain_copies(self) -> dict[str, Any]:
        """Of the attributes that a method could change in place."""
        held = vars(self._agent).items()
        kinds = (list, dict, set, collections.deque, np.ndarray, np.random.Generator)
        plain = {name: each for name, each in held if isinstance(each, kinds) and not _variables_in(each)}
        return {name: copy.deepcopy(each) for name, each in plain.items() if name not in _NOT_SAVED}

    @contextlib.contextmanager
    def as_constants(self) -> Iterator[None]:
        """For the trace of an export: each variable that is not a network's gives way to its value."""

        def constant(item: Any) -> Any:
            if not _is_variable(item):
                return item
            with tf.init_scope():
                value = item.numpy()
            return tf.constant(value)

        attributes = vars(self._agent)
        names = [name for name, each in attributes.items() if any(map(_is_variable, tf.nest.flatten(each)))]
        held = {name: attributes[name] for name in names}
        attributes.update(tf.nest.map_structure(constant, held))
        try:
            yield
        finally:
            attributes.update(held)

    def freeze(self, patterns: Sequence[str]) -> None:
        """Call before the first update. As anywhere in Keras, a frozen batch normalisation keeps its statistics."""
        layers = named_layers(self.trained_networks())
        for pattern in patterns:
            names = [name for name in layers if fnmatch.fnmatchcase(name, pattern)]
            if not names:
                raise BadInput(
                    f"frozen_layers has {pattern!r}, which names no layer.{did_you_mean(pattern, layers)} "
                    f"The layers are {', '.join(layers)}."
                )
            for name in names:
                for optimizer in self.optimizers():
                    optimizer.freeze(layers[name].weights)
                layers[name].trainable = False
        for network in self.trained_networks().values():
            if patterns and not network.trainable_weights:
                raise BadInput(f"frozen_layers leaves no layer of {network.name} to learn.")

    def state(self) -> State:
        agent, added = self._agent, self._by_name()
        layers = {name: held for name, held in vars(agent).items() if name in added and _is_layer(held)}
        attributes = self._attributes.state()
        return {
            "weights": weights.values_of(agent.model.variables),
            "training_variables": weights.values_of(self._in_order()),
            "added": {name: weights.values_of(variables) for name, variables in added.items()},
            "added_shapes": {name: json.dumps(layer.get_build_config()) for name, layer in layers.items()},
            "attributes": {name: value for name, value in attributes.items() if name not in _NOT_SAVED},
            "varying": list(agent.execute.varying),
        }

    def restore(self, state: State) -> None:
        agent = self._agent
        weights.restore(agent.model.variables, state["weights"])
        weights.restore(self._in_order(), state["training_variables"])
        for name, shapes in state["added_shapes"].items():
            # Keras builds a layer at its first call, which in a continued run is yet to come.
            if not getattr(agent, name).built:
                with agent.devices.scope():
                    getattr(agent, name).build_from_config(json.loads(shapes))
        added = self._by_name()
        for name, values in state["added"].items():
            weights.restore(added.get(name, []), values)
        kept = {name: value for name, value in vars(agent).items() if name in _NOT_SAVED}
        self._attributes.restore(state["attributes"])
        vars(agent).update(kept)
        agent.execute.varying = list(state["varying"])
        self.finalize()

    def finalize(self) -> None:
        """After weights were assigned: layers such as `Normalization` keep tensors made from theirs."""
        networks = self.networks()
        adapted = [each.numpy().tobytes() for network in networks for each in weights.adapted(network)]
        if adapted != self._adapted:
            self._adapted = adapted
            self._agent.execute.forget()
            for network in networks:
                weights.finalize(network)

    def _held(self, kind: type) -> list[Any]:
        held = tf.nest.flatten(list(vars(self._agent).values()))
        return list({id(each): each for each in held if isinstance(each, kind)}.values())

    def _in_order(self) -> list[tf.Variable]:
        held = [getattr(self._agent, name) for name in self._agent.saved_in_order]
        return _variables_in(list({id(each): each for each in held}.values()))

    def _by_name(self) -> dict[str, list[tf.Variable]]:
        known = {id(weights.backing(each)) for each in (*self._agent.model.variables, *self._in_order())}
        found = {
            name: [each for each in _variables_in(value) if id(weights.backing(each)) not in known]
            for name, value in vars(self._agent).items()
            if name not in _NOT_SAVED
        }
        return {name: variables for name, variables in found.items() if variables}


def without_weights(state: State) -> State:
    """An agent's state, less the stock networks and optimizers."""
    return {name: part for name, part in state.items() if name not in ("weights", "training_variables")}


def _is_layer(value: Any) -> bool:
    return isinstance(value, keras.Layer)


def _is_variable(value: Any) -> bool:
    return isinstance(value, tf.Variable | keras.Variable)


def _variables_in(value: Any) -> list[tf.Variable]:
    variables = []
    for item in tf.nest.flatten(value):
        if isinstance(item, keras.Layer | keras.Optimizer):
            variables += item.variables
        elif isinstance(item, Optimizer):
            variables += item.slots
        elif _is_variable(item):
            variables.append(item)
    return variables
