"""The MPI policy gradient behind the ports' contract."""

import math
from collections.abc import Callable

import gymnasium as gym
import keras
import tensorflow as tf

from tf2rl_ports.agents.policy_gradient import PolicyGradient, distribution_of
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.rewards import RewardNormalizer
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.policy.policy import Policy, SampleProbabilities
from tf2rl_ports.ports.mpi_pg.fast import FastPolicyGradient
from tf2rl_ports.ports.mpi_pg.loop import EpochLoop
from tf2rl_ports.ports.mpi_pg.mpi import ranks, roles
from tf2rl_ports.ports.mpi_pg.networks import policy_value_network
from tf2rl_ports.ports.mpi_pg.settings import MpiPgSettings
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Adam, Optimizer
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan, Port, build_agent, tricks_apply
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.trainer import Trainer


class MpiPgPort(Port[MpiPgSettings]):
    settings_type = MpiPgSettings
    _others: ranks.Others | None = None

    def make_env(self, settings: MpiPgSettings, *, render: bool = False) -> gym.Env:
        env = make_env(
            settings.env_name,
            atari=settings.atari,
            wrappers=settings.wrappers,
            render=render,
            handling=settings.env_handling,
        )
        return gym.wrappers.TimeLimit(env, settings.max_steps)

    def plan(self, settings: MpiPgSettings) -> Plan:
        spaces, protocol = self.probe(settings)
        spaces.require("mpi_pg", discrete=True, multiple=True)
        most_steps = settings.episodes_per_epoch * protocol["max_episode_steps"]
        batch_bytes = most_steps * math.prod(spaces.observation.shape) * spaces.observation.dtype.itemsize
        copies = 3 if settings.adam_state == "shared" else 5
        return Plan(spaces, protocol, None, batch_bytes, "episodes_per_epoch", copies)

    def policy(self, settings: MpiPgSettings, spaces: Spaces) -> Policy:
        return _policy_of(policy_value_network(settings, spaces), spaces)

    def spaces_for(self, settings: MpiPgSettings, env: gym.Env) -> Spaces:
        spaces = super().spaces_for(settings, env)
        spaces.require("mpi_pg", discrete=True, multiple=True)
        return spaces

    def make_agent(self, settings: MpiPgSettings, spaces: Spaces, devices: Devices) -> PolicyGradient:
        with devices.scope():
            model = policy_value_network(settings, spaces)
            agent = build_agent(
                FastPolicyGradient if tricks_apply(settings) else PolicyGradient,
                settings,
                model,
                _optimizer(settings, model),
                # In the origin both steps advance one step count, and one pair of moments for the trunk.
                value_optimizer=_optimizer(settings, model) if settings.adam_state == "separate" else None,
                learning_rate=settings.learning_rate,
                value_learning_rate=settings.value_learning_rate,
                gamma=settings.gamma,
                gae_lambda=settings.gae_lambda,
                value_target=settings.value_target,
                chunk_size=settings.chunk_size,
                spaces=spaces,
                devices=devices,
            )
        if isinstance(agent, FastPolicyGradient):
            agent.fills_chunks = settings.network is None and not model.non_trainable_variables
        return agent

    def trainer(self, settings: MpiPgSettings, plan: Plan, devices: Devices) -> Trainer[MpiPgSettings]:
        devices.require_rows(settings.chunk_size, "mpi_pg.chunk_size")
        agent = self.make_agent(settings, plan.spaces, devices)
        normalizer = RewardNormalizer.if_asked(plan.protocol, settings.gamma)
        return EpochLoop(
            self, settings, agent, _policy_of(agent.model, plan.spaces), normalizer, self._others
        )

    def launch(self, job: Job, train_here: Callable[[Job], RunSummary]) -> RunSummary | None:
        def train_with(job: Job, others: ranks.Others) -> RunSummary:
            self._others = others
            return train_here(job)

        return roles.launch(job, train_with)


def _policy_of(model: keras.Model, spaces: Spaces) -> Policy:
    if spaces.discrete:
        return Policy(model, spaces, SampleProbabilities(), lambda batch: tf.nn.softmax(model(batch)[0]))
    return Policy(model, spaces, distribution_of(spaces, model), lambda batch: model(batch)[0])


def _optimizer(settings: MpiPgSettings, model: keras.Model) -> Optimizer:
    if settings.optimizer:
        return build_optimizer(settings.optimizer, model)
    return Adam(
        weights.trainable(model),
        beta1=settings.adam_beta1,
        beta2=settings.adam_beta2,
        epsilon=settings.adam_epsilon,
    )
