"""The origin's networks: one shared layer, then a head for the logits and a head for the value."""

import keras

from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.rl import layers


def policy_value_network(settings: MpiPgSettings, spaces: Spaces) -> keras.Model:
    """Observations to logits [B, A] and values [B, 1]. Convolutional for images, else dense."""
    if settings.network:
        widths = [spaces.action_size, 1]
        return layers.users_network(settings.network, spaces.observation, spaces.action_size, widths)
    pool = settings.trunk_pool
    observation, scaled = layers.observation_input(spaces.observation, [(5, 3), (pool, pool), (3, 2), (2, 2)])
    if len(scaled.shape) == 4:
        trunk = _conv_trunk(scaled, settings.trunk_pool)
        policy, value = (_conv_head(trunk, head, settings.head_units) for head in ("policy", "value"))
    else:
        trunk = keras.layers.Dense(settings.hidden_units, "relu", name="trunk")(scaled)
        widths = [settings.hidden_units] * 2
        policy, value = (layers.dense_stack(trunk, widths, f"{head}_fc") for head in ("policy", "value"))
    outputs = [
        keras.layers.Dense(spaces.action_size, name="policy_out")(policy),
        keras.layers.Dense(1, name="value_out")(value),
    ]
    return keras.Model(observation, outputs, name="policy_and_value")


def _conv_trunk(images: keras.KerasTensor, pool: int) -> keras.KerasTensor:
    trunk = keras.layers.Conv2D(16, 5, 3, activation="relu", name="trunk")(images)
    if min(trunk.shape[1:3]) // pool < 5:
        raise BadInput("The images are too small for this network. Lower mpi_pg.trunk_pool.")
    return keras.layers.MaxPool2D(pool)(trunk) if pool > 1 else trunk


def _conv_head(trunk: keras.KerasTensor, head: str, units: int | None) -> keras.KerasTensor:
    features = keras.layers.Conv2D(32, 3, 2, activation="relu", name=f"{head}_conv")(trunk)
    if units:
        return keras.layers.Dense(units, "relu", name=f"{head}_fc")(layers.flattened(features))
    return layers.flattened(keras.layers.MaxPool2D(2)(features))
