"""Builds the agent and the loop of A3C and of PAAC from their settings."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym
import keras

from tf2rl_ports.agents.actor_critic import ActorCritic
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.player import Players
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.loops.asynchronous import thread_agents
from tf2rl_ports.loops.collector import Collector, ReturnRule
from tf2rl_ports.ports.actor_critic import tf1
from tf2rl_ports.ports.actor_critic.loop import A3CLoop, PAACLoop
from tf2rl_ports.ports.actor_critic.networks import build_network
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings, PAACSettings
from tf2rl_ports.ports.actor_critic.window import require_window
from tf2rl_ports.rl.distributions import distribution_for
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
        return build_network(settings, spaces)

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
        of_catch = {
            "frame_shape": shape,
            "stacked_frames": depth,
            "stale_frames": settings.catch_stale_frames,
        }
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
        agent.usual_rows, rule, collectors = settings.t_max, self.return_rule(settings, plan.protocol), []
        make_env = functools.partial(self.make_env, settings, render=settings.render)
        for index, own in enumerate(thread_agents(agent, devices, [None] * settings.n_threads)):
            player = Players(make_env, [derived_seed(settings.seed, "environment", index)])
            rng = stream(settings.seed, "explore", index)
            collectors.append(Collector(own, player, settings.t_max, rule, rng, index, counting))
        return Trainer(self, settings, A3CLoop(settings, agent, collectors))


class PAAC(ActorCriticPort[PAACSettings]):
    settings_type, loop_type = PAACSettings, PAACLoop
