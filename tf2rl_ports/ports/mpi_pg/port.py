"""Builds the agent and the loop of the MPI policy gradient from its settings."""

import dataclasses
from collections.abc import Callable

import gymnasium as gym
import keras

from tf2rl_ports.agents.policy_gradient import PolicyGradient
from tf2rl_ports.envs.rewards import RewardNormalizer
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.mpi_pg.loop import EpochLoop, Sampler
from tf2rl_ports.ports.mpi_pg.mpi import ranks, roles
from tf2rl_ports.ports.mpi_pg.networks import policy_value_network
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Adam, Optimizer
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import GymPort
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer


class MpiPgPort(GymPort[MpiPgSettings]):
    settings_type, agent_type, actions = MpiPgSettings, PolicyGradient, ("discrete", "multiple")
    _others = ranks.Others([], 0.0)

    def network(self, settings: MpiPgSettings, spaces: Spaces) -> keras.Model:
        return policy_value_network(settings, spaces)

    def create_agent(
        self, settings: MpiPgSettings, spaces: Spaces, model: keras.Model, make: Callable[..., PolicyGradient]
    ) -> PolicyGradient:
        return make(
            model,
            _optimizer(settings, model),
            # In the origin both steps advance one step count, and one pair of moments for the trunk.
            value_optimizer=_optimizer(settings, model) if settings.adam_state == "separate" else None,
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


def _optimizer(settings: MpiPgSettings, model: keras.Model) -> Optimizer:
    if settings.optimizer:
        return build_optimizer(settings.optimizer, model)
    variables, epsilon = weights.trainable(model), settings.adam_epsilon
    return Adam(variables, beta1=settings.adam_beta1, beta2=settings.adam_beta2, epsilon=epsilon)
