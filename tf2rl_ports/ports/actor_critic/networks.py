"""The policy-and-value network: convolutional for images, dense for anything else, or the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.actor_critic.layers import (
    GLPQ,
    LPQ,
    LocalWeightSharing,
    WithLogDeviations,
    glpq_temperature,
)
from tf2rl_ports.ports.actor_critic.models import Architecture
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings
from tf2rl_ports.rl import layers

Heads = Callable[[Any], Sequence[Any]]
Stage = Sequence[keras.Layer]


@dataclass(frozen=True)
class Network:
    """`model` maps observations to the policy's parameters [N, P] and values [N, 1]: stages, then heads.

    A stage ends with one costly layer, before its ReLU. That layer's gradient needs only its input, so an
    update that is given the stages' outputs from acting repeats none of the costly work.
    """

    model: keras.Model
    stages: Sequence[Stage]
    heads: Heads


def through(stage: Stage, features: Any) -> Any:
    for layer in stage:
        features = layer(features)
    return features


def build_network(settings: ActorCriticSettings, spaces: Spaces) -> Network:
    if settings.network:
        return _users_network(settings, spaces)
    space, architecture = spaces.observation, settings.model()
    observation = keras.Input(space.shape, dtype=np.dtype(space.dtype).name, name="observation")
    first = [pixel_scaling(settings)] if space.dtype == np.uint8 else []
    if layers.is_image(space.shape):
        stages = _convolutional_stages(settings, architecture, first, observation)
        trunk = [layer for stage in stages for layer in stage]
        relu, width = keras.layers.ReLU(), settings.fc_units
        policy, value = _policy_head(settings, spaces, width), _dense(width, 1, "value")

        def heads(features: Any) -> Sequence[Any]:
            hidden = relu(features)
            return through(policy, hidden), value(hidden)

        return Network(keras.Model(observation, heads(through(trunk, observation))), stages, heads)
    if architecture.needs_images:
        raise BadInput(
            f"The model {settings.model.name} needs images, and the observations are {space.shape}."
        )
    features = layers.flattened(through(first, observation))
    actor, critic = (_tower(settings, features, name) for name in ("actor", "critic"))
    policy, value = _policy_head(settings, spaces, actor.shape[-1]), _dense(critic.shape[-1], 1, "value")
    model = keras.Model(observation, (through(policy, actor), value(critic)))
    return Network(model, (), model)


def pixel_scaling(settings: ActorCriticSettings) -> keras.Layer:
    """Frames stay uint8 up to this layer. The origin centres Atari's, and leaves Catch's as they are."""
    origins = (0.0, 255.0) if settings.env == CATCH else (-1.0, 127 / 128)
    black, white = settings.pixel_range or origins
    return keras.layers.Rescaling((white - black) / 255, black)


def _convolutional_stages(
    settings: ActorCriticSettings, architecture: Architecture, before: Stage, features: keras.KerasTensor
) -> list[Stage]:
    stages: list[Stage] = []
    shapes = zip(settings.conv_filters, architecture.kernels, strict=False)
    for number, (filters, (size, stride)) in enumerate(shapes, start=1):
        if min(features.shape[1:3]) < size:
            raise BadInput(f"The images are too small for {len(settings.conv_filters)} convolutions.")
        if sharing := architecture.local_weight_sharing:
            layer = LocalWeightSharing(filters, size, stride, sharing == "glorot", name=f"conv{number}")
        else:
            initializers = layers.fan_in_uniform(size**2 * features.shape[-1])
            layer = keras.layers.Conv2D(filters, size, stride, name=f"conv{number}", **initializers)
        stages.append([*before, layer])
        features, before = through(stages[-1], features), [keras.layers.ReLU()]
    summary = architecture.summary(name="spatial_softmax") if architecture.summary else keras.layers.Flatten()
    before = [*before, summary] if architecture.last_relu else [summary]
    return [*stages, [*before, _dense(through(before, features).shape[-1], settings.fc_units, "fc")]]


def _tower(settings: ActorCriticSettings, features: keras.KerasTensor, name: str) -> keras.KerasTensor:
    for number, units in enumerate(settings.hidden_units, start=1):
        features = _dense(features.shape[-1], units, f"{name}{number}", settings.hidden_activation)(features)
    return features


def _policy_head(settings: ActorCriticSettings, spaces: Spaces, width: int) -> Stage:
    head, actions = settings.model().head, spaces.action_size
    if head == "dense":
        return [_dense(width, actions, "policy"), *_deviations(settings, spaces)]
    if not spaces.discrete or actions < 2:
        raise BadInput(
            f"The model {settings.model.name} chooses among Discrete actions, not {spaces.action}."
        )
    kind = LPQ if head == "lpq" else GLPQ
    temperature = settings.lpq_temp if head == "lpq" else glpq_temperature(settings.lpq_p0, actions)
    return [kind(actions, settings.ppa, settings.lpq_distance_fn, temperature, name="policy")]


def _deviations(settings: ActorCriticSettings, spaces: Spaces) -> Stage:
    return [] if spaces.discrete else [WithLogDeviations(settings.initial_deviation)]


def _dense(inputs: int, units: int, name: str, activation: str | None = None) -> keras.Layer:
    return keras.layers.Dense(units, activation, name=name, **layers.fan_in_uniform(inputs))


def _users_network(settings: ActorCriticSettings, spaces: Spaces) -> Network:
    assert settings.network
    own = layers.users_network(
        settings.network, spaces.observation, spaces.action_size, [spaces.action_size, 1]
    )
    policy, value = own.outputs
    model = keras.Model(own.inputs[0], (through(_deviations(settings, spaces), policy), value))
    return Network(model, (), model)
