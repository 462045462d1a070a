"""The MPI policy gradient's networks, and how its agent and loop are built from its settings."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import keras

from tf2rl_ports.agents.policy_gradient import PolicyGradient
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.mpi_pg.loop import EpochLoop, Sampler
from tf2rl_ports.ports.mpi_pg.mpi import ranks, roles
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.rl import layers
from tf2rl_ports.rl.optimizers import Adam
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import GymPort
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer


class MpiPgPort(GymPort[MpiPgSettings]):
    settings_type, agent_type, actions = MpiPgSettings, PolicyGradient, ("discrete", "multiple")
    _others = ranks.Others([], 0.0)

    def network(self, settings: MpiPgSettings, spaces: Spaces) -> keras.Model:
        """One shared layer, then heads for logits [B, A] and values [B, 1]. Convolutional for images, else dense."""
        if settings.network:
            widths = [spaces.action_size, 1]
            return layers.users_network(settings.network, spaces.observation, spaces.action_size, widths)
        pool = settings.trunk_pool
        kernels = [(5, 3), (pool, pool), (3, 2), (2, 2)]
        observation, scaled = layers.observation_input(spaces.observation, kernels)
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

    def create_agent(
        self, settings: MpiPgSettings, spaces: Spaces, model: keras.Model, make: Callable[..., PolicyGradient]
    ) -> PolicyGradient:
        betas: dict[str, Any] = {"beta1": settings.adam_beta1, "beta2": settings.adam_beta2}
        rule = settings.optimizer or functools.partial(Adam, **betas, epsilon=settings.adam_epsilon)
        return make(
            model,
            build_optimizer(rule, model),
            # In the origin both steps advance one step count, and one pair of moments for the trunk.
            value_optimizer=build_optimizer(rule, model) if settings.adam_state == "separate" else None,
            value_learning_rate=settings.value_learning_rate,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            value_target=settings.value_target,
            chunk_size=settings.chunk_size,
        )

    def make_env(self, settings: MpiPgSettings, *, render: bool = False) -> gym.Env:
        return gym.wrappers.TimeLimit(super().make_env(settings, render=render), settings.max_steps)

    def plan(self, settings: MpiPgSettings) -> Plan:
        plan = super().plan(settings)
        most_steps = settings.episodes_per_epoch * plan.protocol["max_episode_steps"]
        return dataclasses.replace(
            plan,
            replay_bytes=most_steps * plan.spaces.observation.low.nbytes,
            replay_setting="episodes_per_epoch",
            weight_copies=3 if settings.adam_state == "shared" else 5,
            batch=(min(settings.chunk_size, most_steps), "mpi_pg.chunk_size"),
        )

    def make_loop(self, settings: MpiPgSettings, plan: Plan, agent: PolicyGradient) -> EpochLoop:
        sampler = Sampler(settings, 0, lambda: self.make_env(settings), agent)
        normalizer = RewardNormalizer.if_asked(plan.protocol, settings.gamma)
        return EpochLoop(settings, sampler, self._others, normalizer)

    def launch(self, job: Job, train_here: Callable[[Job], RunSummary]) -> RunSummary | None:
        def train_with(job: Job, others: ranks.Others) -> RunSummary:
            self._others = others
            return train_here(job)

        return roles.launch(job, train_with)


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
