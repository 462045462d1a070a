"""The policy-and-value network: convolutional for images, dense for anything else, or the user's own."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.reading import Observed, Reading
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.policy.recurrent import RecurrentPolicy
from tf2rl_ports.ports.actor_critic.layers import (
    GLPQ,
    LPQ,
    LocalWeightSharing,
    Memory,
    WithLogDeviations,
    glpq_temperature,
)
from tf2rl_ports.ports.actor_critic.models import Architecture
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings
from tf2rl_ports.rl import layers
from tf2rl_ports.rl.distributions import Distribution, Gaussian, Softmax, distribution_for

Stage = Sequence[keras.Layer]


def build_network(settings: ActorCriticSettings, spaces: Spaces) -> keras.Model:
    """Maps observations to the policy's parameters [N, P] and values [N, 1]; see `ActorCritic` for an LSTM."""
    if settings.network:
        return _users_network(settings, spaces)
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
    inputs, memory = observation, []
    if units := settings.lstm_units:
        inputs = [observation, keras.Input((2 * units,), name="memory"), keras.Input((), name="first")]
        actor, *memory = Memory(units, name="lstm")(actor, *inputs[1:])
        critic = actor
    policy, value = _policy_head(settings, spaces, actor.shape[-1]), _dense(critic.shape[-1], 1, "value")
    return keras.Model(inputs, (_through(policy, actor), value(critic), *memory))


def memory_size(model: keras.Model) -> int:
    """The width of a recurrent network's state, and 0 for any other."""
    inputs = model.inputs if isinstance(model, keras.Function) else []
    return inputs[1].shape[-1] if len(inputs) == 3 else 0


def one_step(model: keras.Model, observations: tf.Tensor, memory: Any) -> tuple[tf.Tensor, tf.Tensor, Any]:
    """For one observation of each of E environments: the policy's parameters, the values [E], and the next memory."""
    if memory_size(model):
        policy, values, memory = model([observations, memory, tf.zeros_like(memory[:, 0])])
    else:
        policy, values = model(observations)
    return policy, values[:, 0], memory


def distribution_of(model: keras.Model, spaces: Spaces | None) -> Distribution:
    """For an agent that is built by hand. Checks that the model's outputs suit it."""
    distribution = distribution_for(spaces.action) if spaces else None
    if not isinstance(model, keras.Function):
        if distribution is None:
            raise ValueError(
                "The outputs of a subclassed model are unknown: give `spaces` or `distribution`."
            )
        return distribution
    widths = [output.shape[-1] for output in model.outputs]
    distribution = distribution or Softmax(widths[0])
    wanted = [distribution.width * (2 if isinstance(distribution, Gaussian) else 1), 1]
    if widths != wanted + [memory_size(model)] * bool(memory_size(model)):
        raise ValueError(
            f"The model must give the policy's parameters and a value, of widths {wanted}, not {widths}. "
            "The parameters are logits, or for Box actions the means and then the log deviations."
        )
    return distribution


def policy_of(model: keras.Model, settings: ActorCriticSettings, spaces: Spaces) -> Policy:
    rule = distribution_for(spaces.action, settings.likelihood)
    if size := memory_size(model):
        return RecurrentPolicy(model, spaces, rule, lambda *given: one_step(model, *given)[::2], size)
    return Policy(model, spaces, rule, lambda observations: model(observations)[0])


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


def _through(stage: Stage, features: Any) -> Any:
    for layer in stage:
        features = layer(features)
    return features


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
    return [WithLogDeviations(settings.initial_deviation, settings.mean_limit)] if spaces.continuous else []


def _dense(inputs: int, units: int, name: str, activation: str | None = None) -> keras.Layer:
    return keras.layers.Dense(units, activation, name=name, **layers.fan_in_uniform(inputs))


def _users_network(settings: ActorCriticSettings, spaces: Spaces) -> keras.Model:
    assert settings.network
    own = layers.users_network(
        settings.network, spaces.observation, spaces.action_size, [spaces.action_size, 1]
    )
    policy, value = own.outputs
    return keras.Model(own.inputs[0], (_through(_deviations(settings, spaces), policy), value))
