"""Builds the agents of SAC and TD3 from their settings."""

from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium as gym
import keras

from tf2rl_ports.agents.sac import SAC
from tf2rl_ports.agents.td3 import TD3
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.spinning_up.loop import BurstLoop
from tf2rl_ports.ports.spinning_up.networks import actor_network, twin_critics
from tf2rl_ports.ports.spinning_up.settings import SACSettings, SpinningUpSettings, TD3Settings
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
            env.action_space = gym.spaces.Box(
                -space.high.flat[0], space.high.flat[0], space.shape, space.dtype.type
            )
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
        noises = {
            name: getattr(settings, name) / scale for name in ("act_noise", "target_noise", "noise_clip")
        }
        restart = settings.train_freq if settings.delay_counts == "burst" else None
        return {**noises, "policy_delay": settings.policy_delay, "delay_restarts_after": restart}
