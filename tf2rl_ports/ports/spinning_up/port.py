"""The networks of SAC and TD3, which take actions in [-1, 1], and how their agents are built from settings."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium as gym
import keras

from tf2rl_ports.agents.sac import SAC
from tf2rl_ports.agents.td3 import TD3
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.spinning_up.loop import BurstLoop
from tf2rl_ports.ports.spinning_up.settings import SACSettings, SpinningUpSettings, TD3Settings
from tf2rl_ports.rl import heads, layers
from tf2rl_ports.training.gym_port import OffPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer

S = TypeVar("S", bound=SpinningUpSettings)


class SpinningUpPort(OffPolicyPort[S]):
    loop_type, actions, weight_copies = BurstLoop, ("bounded",), 12

    def make_env(self, settings: S, *, render: bool = False) -> gym.Env:
        env = super().make_env(settings, render=render)
        if settings.max_ep_len:
            env = gym.wrappers.TimeLimit(env, settings.max_ep_len)
        if settings.action_bounds == "first" and isinstance(space := env.action_space, gym.spaces.Box):
            env = gym.Wrapper(env)
            bound = space.high.flat[0]
            env.action_space = gym.spaces.Box(-bound, bound, space.shape, space.dtype.type)
        return env

    def create_agent(self, settings: S, spaces: Spaces, model: keras.Model, make: Callable[..., Any]) -> Any:
        critics = twin_critics(settings, spaces)
        return make(
            model,
            build_optimizer(settings.optimizer, model, settings),
            critics,
            build_optimizer(settings.optimizer, critics, settings),
            learning_rate=settings.actor_learning_rate,
            critic_learning_rate=settings.critic_learning_rate,
            tau=1 - settings.polyak,
            **self.agent_options(settings, spaces),
        )

    def agent_options(self, settings: S, spaces: Spaces) -> dict[str, Any]:
        return {}


class SACPort(SpinningUpPort[SACSettings]):
    settings_type, agent_type = SACSettings, SAC

    def network(self, settings: SACSettings, spaces: Spaces) -> keras.Model:
        return actor_network(settings, spaces, {"mean": "linear", "log_std": "linear"})

    def agent_options(self, settings: SACSettings, spaces: Spaces) -> dict[str, Any]:
        entropy = -spaces.action_size if settings.target_entropy == "auto" else settings.target_entropy
        return {"alpha": settings.alpha, "target_entropy": entropy}


class TD3Port(SpinningUpPort[TD3Settings]):
    settings_type, agent_type = TD3Settings, TD3

    def network(self, settings: TD3Settings, spaces: Spaces) -> keras.Model:
        return actor_network(settings, spaces, {"pred": "tanh"})

    def agent_options(self, settings: TD3Settings, spaces: Spaces) -> dict[str, Any]:
        scale = spaces.action_scaling[1] if settings.action_units == "env" else 1.0
        names = ("act_noise", "target_noise", "noise_clip")
        noises = {name: getattr(settings, name) / scale for name in names}
        restart = settings.train_freq if settings.delay_counts == "burst" else None
        return {**noises, "policy_delay": settings.policy_delay, "delay_restarts_after": restart}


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
        tower = functools.partial(layers.dense_stack, both, settings.hidden_units)
        values = [keras.layers.Dense(1, name=f"{q}_pred")(tower(f"{q}_dense")) for q in ("q1", "q2")]
    return keras.Model([observation, action], values, name="critics")
