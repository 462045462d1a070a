"""The actor and the two critics. All take actions in [-1, 1]."""

import keras

from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.spinning_up.settings import SpinningUpSettings
from tf2rl_ports.rl import heads, layers


def actor_network(settings: SpinningUpSettings, spaces: Spaces, outputs: dict[str, str]) -> keras.Model:
    """`outputs` are the last layers' names and activations."""
    size = spaces.action_size
    if settings.actor_network:
        return layers.users_network(settings.actor_network, spaces.observation, size, [size] * len(outputs))
    observation, features = heads.encoded_input(spaces)
    features = layers.dense_stack(features, settings.hidden_units, "dense")
    last = [keras.layers.Dense(size, activation, name=name)(features) for name, activation in outputs.items()]
    return keras.Model(observation, last if len(last) > 1 else last[0], name="actor")


def twin_critics(settings: SpinningUpSettings, spaces: Spaces) -> keras.Model:
    """Of a structured observation, both read the same features."""
    (observation, features), size = heads.encoded_input(spaces), spaces.action_size
    action = scaled = keras.Input((size,), name="action")
    if settings.action_units == "env":
        offset, scale = spaces.action_scaling
        scaled = keras.layers.Rescaling(scale.tolist(), offset.tolist())(action)
    if part := settings.critic_network:
        own = [layers.users_network(part, spaces.observation, size, 1, extra_input=size) for _ in range(2)]
        values = [critic([observation, scaled]) for critic in own]
    else:
        both = keras.layers.Concatenate()([features, scaled])
        values = [
            keras.layers.Dense(1, name=f"{q}_pred")(
                layers.dense_stack(both, settings.hidden_units, f"{q}_dense")
            )
            for q in ("q1", "q2")
        ]
    return keras.Model([observation, action], values, name="critics")
