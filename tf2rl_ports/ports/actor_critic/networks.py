"""The policy-and-value network: convolutional for images, dense for anything else, or the user's own."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.reading import Observed, Reading
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.actor_critic.layers import GLPQ, LPQ, LocalWeightSharing, glpq_temperature
from tf2rl_ports.ports.actor_critic.models import Architecture
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings
from tf2rl_ports.rl import layers
from tf2rl_ports.rl.heads import WithLogDeviations, users_policy_network, with_memory


def build_network(settings: ActorCriticSettings, spaces: Spaces) -> keras.Model:
    """Maps observations to the policy's parameters [N, P] and values [N, 1]; see `ActorCritic` for an LSTM."""
    if settings.network:
        return users_policy_network(settings.network, spaces, settings.initial_deviation, settings.mean_limit)
    space, architecture = spaces.observation, settings.model()
    observation, features = _input(settings, space, architecture.kernels[: len(settings.conv_filters)])
    if len(features.shape) == 4:
        actor = critic = _convolutional_trunk(settings, architecture, features)
    elif architecture.needs_images:
        raise BadInput(
            f"The model {settings.model.name} needs images of at least 32 pixels a side, and the observations are "
            f"{Reading.of(space)}."
        )
    else:
        actor = _tower(settings, features, "actor")
        critic = actor if settings.lstm_units else _tower(settings, features, "critic")
    inputs, actor, memory = with_memory(observation, actor, settings.lstm_units)
    critic = actor if memory else critic
    policy, value = _policy_head(settings, spaces, actor.shape[-1]), _dense(critic.shape[-1], 1, "value")
    parameters = policy(actor)
    if spaces.continuous:
        parameters = WithLogDeviations(settings.initial_deviation, settings.mean_limit)(parameters)
    return keras.Model(inputs, (parameters, value(critic), *memory))


def pixel_scaling(settings: ActorCriticSettings) -> keras.Layer:
    """Frames stay uint8 up to this layer. The origin centres Atari's, and leaves Catch's as they are."""
    origins = (0.0, 255.0) if settings.env == CATCH else (-1.0, 127 / 128)
    black, white = settings.pixel_range or origins
    return keras.layers.Rescaling((white - black) / 255, black)


def _input(
    settings: ActorCriticSettings, space: Any, kernels: Sequence[tuple[int, int]]
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Plain bytes get the origin's scaling. Any other image gets `pixel_range` only if that is set."""
    if space.dtype == np.uint8 and not isinstance(space, Observed):
        return layers.observation_input(space, kernels, pixel_scaling(settings))
    observation, features = layers.observation_input(space, kernels)
    if settings.pixel_range and isinstance(space, Observed) and len(features.shape) == 4:
        black, white = settings.pixel_range
        features = keras.layers.Rescaling(white - black, black)(features)
    return observation, features


def _convolutional_trunk(
    settings: ActorCriticSettings, architecture: Architecture, features: keras.KerasTensor
) -> keras.KerasTensor:
    shapes = zip(settings.conv_filters, architecture.kernels, strict=False)
    for number, (filters, (size, stride)) in enumerate(shapes, start=1):
        if min(features.shape[1:3]) < size:
            raise BadInput(f"The images are too small for {len(settings.conv_filters)} convolutions.")
        if sharing := architecture.local_weight_sharing:
            layer = LocalWeightSharing(filters, size, stride, sharing == "glorot", name=f"conv{number}")
        else:
            initializers = layers.fan_in_uniform(size**2 * features.shape[-1])
            layer = keras.layers.Conv2D(filters, size, stride, name=f"conv{number}", **initializers)
        features = layer(features)
        if architecture.last_relu or number < len(settings.conv_filters):
            features = keras.layers.ReLU()(features)
    summary = architecture.summary(name="spatial_softmax") if architecture.summary else keras.layers.Flatten()
    features = summary(features)
    return keras.layers.ReLU()(_dense(features.shape[-1], settings.fc_units, "fc")(features))


def _tower(settings: ActorCriticSettings, features: keras.KerasTensor, name: str) -> keras.KerasTensor:
    for number, units in enumerate(settings.hidden_units, start=1):
        features = _dense(features.shape[-1], units, f"{name}{number}", settings.hidden_activation)(features)
    return features


def _policy_head(settings: ActorCriticSettings, spaces: Spaces, width: int) -> keras.Layer:
    head, actions = settings.model().head, spaces.action_size
    if head == "dense":
        return _dense(width, actions, "policy")
    if not spaces.discrete or actions < 2:
        raise BadInput(
            f"The model {settings.model.name} chooses among Discrete actions, not {spaces.action}."
        )
    kind = LPQ if head == "lpq" else GLPQ
    temperature = settings.lpq_temp if head == "lpq" else glpq_temperature(settings.lpq_p0, actions)
    return kind(actions, settings.ppa, settings.lpq_distance_fn, temperature, name="policy")


def _dense(inputs: int, units: int, name: str, activation: str | None = None) -> keras.Layer:
    return keras.layers.Dense(units, activation, name=name, **layers.fan_in_uniform(inputs))
