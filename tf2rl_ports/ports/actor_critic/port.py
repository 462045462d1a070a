"""The policy-and-value network, and how the agent and the loop of A3C and of PAAC are built from their settings."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym
import keras
import numpy as np

from tf2rl_ports.agents.actor_critic import ActorCritic
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.player import Players
from tf2rl_ports.envs.reading import Observed, Reading
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.loops.asynchronous import thread_agents
from tf2rl_ports.loops.collector import ReturnRule
from tf2rl_ports.ports.actor_critic import models, tf1
from tf2rl_ports.ports.actor_critic.loop import A3CLoop, PAACLoop, Worker
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings, PAACSettings
from tf2rl_ports.ports.actor_critic.window import require_window
from tf2rl_ports.rl import layers
from tf2rl_ports.rl.distributions import distribution_for
from tf2rl_ports.rl.heads import WithLogDeviations, users_policy_network, with_memory
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import OnPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted
from tf2rl_ports.training.trainer import Trainer

S = TypeVar("S", bound=ActorCriticSettings)


class ActorCriticPort(OnPolicyPort[S]):
    agent_type, weight_copies, rollout_settings = ActorCritic, 2, ("t_max", "n_threads")

    def network(self, settings: S, spaces: Spaces) -> keras.Model:
        """Maps observations to the policy's parameters [N, P] and values [N, 1]; see `ActorCritic` for an LSTM."""
        gaussian = settings.initial_deviation, settings.mean_limit
        if settings.network:
            return users_policy_network(settings.network, spaces, *gaussian)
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
            tower = functools.partial(layers.dense_stack, features, settings.hidden_units)
            kind = settings.hidden_activation, layers.fan_in_uniform
            actor = tower("actor", *kind)
            critic = actor if settings.lstm_units else tower("critic", *kind)
        inputs, actor, memory = with_memory(observation, actor, settings.lstm_units)
        critic = actor if memory else critic
        policy = _policy_head(settings, spaces, actor.shape[-1])
        value = layers.dense(critic, 1, "value", None, layers.fan_in_uniform)
        parameters = policy(actor)
        if spaces.continuous:
            parameters = WithLogDeviations(*gaussian)(parameters)
        return keras.Model(inputs, (parameters, value, *memory))

    def create_agent(
        self, settings: S, spaces: Spaces, model: keras.Model, make: Callable[..., ActorCritic]
    ) -> ActorCritic:
        return make(
            model,
            build_optimizer(settings.optimizer, model, settings),
            distribution=distribution_for(spaces.action, settings.likelihood),
            entropy_beta=settings.entropy_beta,
            value_loss=settings.value_loss,
            value_weight=settings.value_weight,
            loss_scale=settings.loss_scale,
            reduction=settings.reduction,
            learning_rate=settings.lr,
            clip=lambda gradients: settings.clipping(gradients, settings.clip_norm),
            rows_vary=isinstance(self, A3C),
        )

    def env_factory(self, settings: S) -> Callable[..., gym.Env]:
        pipeline, shape, depth = settings.atari, (settings.im_h, settings.im_w), settings.stacked_frames
        is_stale = settings.catch_stale_frames
        of_catch = {"frame_shape": shape, "stacked_frames": depth, "stale_frames": is_stale}
        return functools.partial(
            super().env_factory(settings),
            atari=lambda game: pipeline(game, shape, depth),
            options=of_catch if settings.env == CATCH else None,
        )

    def return_rule(self, settings: S, protocol: Mapping[str, Any]) -> ReturnRule:
        rule = super().return_rule(settings, protocol)
        limit = None if rule.normalizer else settings.reward_limit
        return dataclasses.replace(rule, reward_limit=limit, scale=settings.reward_scale)

    def read_tf1(self, path: Path, settings: S) -> Converted:
        return tf1.convert(path, settings, self.owner)


class A3C(ActorCriticPort[ActorCriticSettings]):
    """The shared weights lie on the first device, and the threads take the devices in turn."""

    settings_type = ActorCriticSettings

    def keeps_cores_busy(self, settings: ActorCriticSettings) -> bool:
        return settings.execution == "fast" and settings.n_threads > 1

    def make_agent(self, settings: ActorCriticSettings, spaces: Spaces, devices: Devices) -> ActorCritic:
        # A single device is the default already. The copy that evaluations play must lie there too.
        with devices.alone(0).as_default() if len(devices) > 1 else contextlib.nullcontext():
            return super().make_agent(settings, spaces, devices.alone(0))

    def trainer(
        self, settings: ActorCriticSettings, plan: Plan, devices: Devices
    ) -> Trainer[ActorCriticSettings]:
        if settings.render:
            require_window()
        agent, counting = self.make_agent(settings, plan.spaces, devices), threading.Lock()
        agent.usual_rows, rule, workers = settings.t_max, self.return_rule(settings, plan.protocol), []
        make_env = functools.partial(self.make_env, settings, render=settings.render)
        for index, own in enumerate(thread_agents(agent, devices, [None] * settings.n_threads)):
            player = Players(make_env, [derived_seed(settings.seed, "environment", index)])
            rng = stream(settings.seed, "explore", index)
            workers.append(Worker(own, player, settings.t_max, rule, rng, index, counting))
        return Trainer(self, settings, A3CLoop(settings, agent, workers))


class PAAC(ActorCriticPort[PAACSettings]):
    settings_type, loop_type = PAACSettings, PAACLoop


def pixel_scaling(settings: ActorCriticSettings) -> keras.Layer:
    """Frames stay uint8 up to this layer. The origin centres Atari's, and leaves Catch's as they are."""
    origins = (0.0, 255.0) if settings.env == CATCH else (-1.0, 127 / 128)
    black, white = settings.pixel_range or origins
    return keras.layers.Rescaling((white - black) / 255, black)


def _input(settings: ActorCriticSettings, space: Any, kernels: layers.Kernels) -> tuple[Any, Any]:
    """Plain bytes get the origin's scaling. Any other image gets `pixel_range` only if that is set."""
    if space.dtype == np.uint8 and not isinstance(space, Observed):
        return layers.observation_input(space, kernels, pixel_scaling(settings))
    observation, features = layers.observation_input(space, kernels)
    if settings.pixel_range and isinstance(space, Observed) and len(features.shape) == 4:
        black, white = settings.pixel_range
        features = keras.layers.Rescaling(white - black, black)(features)
    return observation, features


def _convolutional_trunk(
    settings: ActorCriticSettings, architecture: models.Architecture, features: keras.KerasTensor
) -> keras.KerasTensor:
    shapes = zip(settings.conv_filters, architecture.kernels, strict=False)
    for number, (filters, (size, stride)) in enumerate(shapes, start=1):
        if min(features.shape[1:3]) < size:
            raise BadInput(f"The images are too small for {len(settings.conv_filters)} convolutions.")
        name = f"conv{number}"
        if sharing := architecture.local_weight_sharing:
            layer = models.LocalWeightSharing(filters, size, stride, sharing == "glorot", name=name)
            features = keras.layers.ReLU()(layer(features))
        else:
            activation = "relu" if architecture.last_relu or number < len(settings.conv_filters) else None
            features = layers.conv(features, filters, (size, stride), name, activation, layers.fan_in_uniform)
    summary = architecture.summary(name="spatial_softmax") if architecture.summary else keras.layers.Flatten()
    return layers.dense(summary(features), settings.fc_units, "fc", "relu", layers.fan_in_uniform)


def _policy_head(settings: ActorCriticSettings, spaces: Spaces, width: int) -> keras.Layer:
    head, actions = settings.model().head, spaces.action_size
    if head == "dense":
        return keras.layers.Dense(actions, name="policy", **layers.fan_in_uniform(width))
    if not spaces.discrete or actions < 2:
        raise BadInput(
            f"The model {settings.model.name} chooses among Discrete actions, not {spaces.action}."
        )
    kind = models.LPQ if head == "lpq" else models.GLPQ
    temperature = settings.lpq_temp if head == "lpq" else models.glpq_temperature(settings.lpq_p0, actions)
    return kind(actions, settings.ppa, settings.lpq_distance_fn, temperature, name="policy")
