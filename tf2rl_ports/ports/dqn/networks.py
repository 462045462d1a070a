"""The origin's Q-networks: dense for flat observations, convolutional for images."""

import keras

from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl import layers

_CONV_KERNELS = (8, 4, 3)


def q_network(settings: DQNSettings, spaces: Spaces) -> keras.Model:
    if settings.network:
        return layers.users_network(
            settings.network, spaces.observation, spaces.action_size, spaces.action_size
        )
    observation, features = layers.observation_input(spaces.observation)
    convolutional = layers.is_image(spaces.observation.shape)
    # The origin ignores `network_type` on CartPole, where it always takes Keras's default.
    scheme = settings.network_type if convolutional else "nature"

    def dense(inputs: keras.KerasTensor, units: int, activation: str, name: str) -> keras.KerasTensor:
        initializers = _initializers(scheme, inputs.shape[-1], convolution=False)
        return keras.layers.Dense(units, activation, name=name, **initializers)(inputs)

    if convolutional:
        features = dense(_convolutions(features, settings), settings.fc_units, "relu", "fc1")
    else:
        features = layers.flattened(features)
        for number, units in enumerate(settings.hidden_units, start=1):
            features = dense(features, units, "relu", f"dense{number}")
    q = dense(features, spaces.action_size, settings.q_activation, "pred")
    if settings.dueling:
        q = layers.Dueling()(dense(features, 1, "linear", "value"), q)
    return keras.Model(observation, q, name="q_network")


def _convolutions(features: keras.KerasTensor, settings: DQNSettings) -> keras.KerasTensor:
    shapes = zip(settings.conv_filters, _CONV_KERNELS, (settings.conv1_stride, 2, 1), strict=False)
    for number, (filters, kernel, stride) in enumerate(shapes, start=1):
        if min(features.shape[1:3]) < kernel:
            raise BadInput("The images are too small for this network. Lower dqn.conv1_stride.")
        initializers = _initializers(settings.network_type, kernel**2 * features.shape[-1], convolution=True)
        layer = keras.layers.Conv2D(
            filters, kernel, stride, activation="relu", name=f"conv{number}", **initializers
        )
        features = layer(features)
    return layers.flattened(features)


def _initializers(scheme: str, fan_in: int, *, convolution: bool) -> dict[str, keras.Initializer]:
    if scheme == "fast" or (scheme == "pytorch" and convolution):
        return layers.orthogonal()
    return {} if scheme == "nature" else layers.fan_in_uniform(fan_in)
