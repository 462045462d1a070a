"""PPO's networks, and how its agent and loop are built from its settings."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from tf2rl_ports.agents.ppo import PPO
from tf2rl_ports.envs.player import Vector
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.loops.collector import ReturnRule
from tf2rl_ports.loops.on_policy import OnPolicyLoop
from tf2rl_ports.loops.step_normalizer import StepNormalizer
from tf2rl_ports.ports.ppo.settings import PPOSettings
from tf2rl_ports.rl import heads, layers
from tf2rl_ports.rl.optimizers import Adam, clip_by_global_norm
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.run.run import Run
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import OnPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer


class PPOLoop(OnPolicyLoop[PPOSettings]):
    agent: PPO

    def advance(self, run: Run) -> None:
        if not isinstance(normalizer := self.collector.environments, StepNormalizer):
            return super().advance(run)
        with normalizer.iteration():
            self.collector.observe()
            return super().advance(run)

    def update(self, run: Run, rollout: Rollout) -> dict[str, float]:
        if (final := self.settings.final_clip_range) is not None:
            self.agent.clip_range = self.settings.annealed(self.settings.clip_range, final, run.agent_steps)
        variance = np.var(rollout.returns)
        explained = 1 - np.var(rollout.returns - rollout.value) / variance if variance else math.nan
        return {**super().update(run, rollout), "explained_variance": explained}


class PPOPort(OnPolicyPort[PPOSettings]):
    settings_type, agent_type, loop_type = PPOSettings, PPO, PPOLoop

    def network(self, settings: PPOSettings, spaces: Spaces) -> keras.Model:
        if settings.network:
            return heads.users_policy_network(settings.network, spaces, 1.0)
        observation, features = layers.observation_input(spaces.observation, layers.NATURE_KERNELS)
        if len(features.shape) == 4:
            features = layers.conv_stack(features, (32, 64, 64), layers.NATURE_KERNELS, layers.orthogonal)
            actor = critic = layers.dense(features, 512, "fc1", "relu", layers.orthogonal)
        else:
            tower = functools.partial(layers.dense_stack, activation="tanh", scheme=layers.orthogonal)
            actor = critic = tower(features, settings.hidden_units, "dense")
            if settings.value_network == "copy" and not settings.lstm_units:
                critic = tower(features, settings.hidden_units, "value_dense")
        inputs, actor, memory = heads.with_memory(observation, actor, settings.lstm_units)
        policy = heads.policy_head(actor, spaces, kernel_initializer=keras.initializers.Orthogonal(0.01))
        critic = actor if memory else critic
        value = keras.layers.Dense(1, kernel_initializer="orthogonal", name="value")(critic)
        return keras.Model(inputs, [policy, value, *memory], name="actor_critic")

    def create_agent(
        self, settings: PPOSettings, spaces: Spaces, model: keras.Model, make: Callable[..., PPO]
    ) -> PPO:
        return make(
            model,
            build_optimizer(settings.optimizer or functools.partial(Adam, epsilon=settings.epsilon), model),
            clip=functools.partial(clip_by_global_norm, limit=settings.max_grad_norm),
            clip_range=settings.clip_range,
            value_clip=settings.value_clip,
            entropy_coef=settings.entropy_coef,
            value_coef=settings.value_coef,
        )

    def environments(self, settings: PPOSettings, plan: Plan, agent: PPO) -> Vector:
        environments = super().environments(settings, plan, agent)
        at_each_step = settings.normalize_observations and settings.normalize_at == "step"
        return StepNormalizer(environments, agent.model) if at_each_step else environments

    def return_rule(self, settings: PPOSettings, protocol: Mapping[str, Any]) -> ReturnRule:
        of_normalizer = dataclasses.replace(settings, gamma=settings.normalizer_gamma or settings.gamma)
        return dataclasses.replace(super().return_rule(of_normalizer, protocol), gamma=settings.gamma)
