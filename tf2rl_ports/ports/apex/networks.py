"""The Q-network: a torso, optionally joined by the previous action, and two heads."""

from collections.abc import Sequence

import keras

from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.rl import layers

_KERNELS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))


def q_network(settings: ApexSettings, spaces: Spaces) -> keras.Model:
    """Its input is the observation; with `previous_action_units`, a list of that and the previous action."""
    observation, features = layers.observation_input(spaces.observation, _KERNELS_AND_STRIDES)
    previous_action = keras.Input((), dtype="int32", name="previous_action")
    one_hot = keras.ops.one_hot(previous_action, spaces.action_size)
    embedding = settings.previous_action_units
    inputs = observation if embedding is None else [observation, previous_action]
    if settings.network:
        size = spaces.action_size
        own = layers.users_network(
            settings.network, spaces.observation, size, size, None if embedding is None else size
        )
        return keras.Model(inputs, own(observation if embedding is None else [observation, one_hot]))

    if len(features.shape) == 4:
        features = _convolutions(features, settings.conv_filters)
    else:
        features = layers.dense_stack(features, settings.hidden_units, "dense")
    if embedding is not None:
        features = keras.layers.Concatenate()([features, layers.dense_stack(one_hot, embedding, "embed")])

    def head(name: str, size: int) -> keras.KerasTensor:
        hidden = layers.dense_stack(features, settings.head_units, f"{name}_fc")
        return keras.layers.Dense(size, name=f"{name}_out")(hidden)

    per_action = head("action", spaces.action_size)
    if settings.head == "dueling":
        return keras.Model(inputs, layers.Dueling()(head("value", 1), per_action), name="q_network")
    # The origin subtracts a free scalar where the mean advantage belongs.
    return keras.Model(inputs, per_action - head("offset", 1), name="q_network")


def _convolutions(features: keras.KerasTensor, all_filters: Sequence[int]) -> keras.KerasTensor:
    for number, (filters, (kernel, stride)) in enumerate(zip(all_filters, _KERNELS_AND_STRIDES, strict=True)):
        layer = keras.layers.Conv2D(filters, kernel, stride, activation="relu", name=f"conv{number + 1}")
        features = layer(features)
    return layers.flattened(features)
