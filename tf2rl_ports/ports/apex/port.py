"""Ape-X's Q-network, how its agent and learner are built from its settings, and how a process takes its role."""

import contextlib
import dataclasses
import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import keras
import numpy as np

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import logger
from tf2rl_ports.parallel.resources import require_memory
from tf2rl_ports.policy.evaluation import Evaluation, SeveralGames, Watch, play_games
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.ports.apex.actor import act
from tf2rl_ports.ports.apex.cluster import roles
from tf2rl_ports.ports.apex.cluster.client import LearnerClient
from tf2rl_ports.ports.apex.games import actors_env, first_actors, survey
from tf2rl_ports.ports.apex.loop import Learner
from tf2rl_ports.ports.apex.settings import ApexSettings, read_origins_config
from tf2rl_ports.ports.apex.stages import ShowPreviousAction
from tf2rl_ports.ports.apex.transitions import column_types
from tf2rl_ports.rl import layers
from tf2rl_ports.rl.optimizers import clip_by_global_norm
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.environment import network_spaces
from tf2rl_ports.training.gym_port import GymPort
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer

_ACTOR_BYTES = 400e6
_PRIORITY_BYTES = 9
# A game's first screen is among its plainest.
_FRAME_GROWTH = 2


class ApexPort(GymPort[ApexSettings]):
    settings_type, agent_type, takes_roles = ApexSettings, ApeX, True
    read_origins_config = staticmethod(read_origins_config)
    _endpoint: roles.Endpoint | None = None

    def network(self, settings: ApexSettings, spaces: Spaces) -> keras.Model:
        """A torso and two heads. With `previous_action_units`, the input is a list: observation, previous action."""
        spaces = network_spaces(spaces)
        observation, features = layers.observation_input(spaces.observation, layers.NATURE_KERNELS)
        previous_action = keras.Input((), dtype="int32", name="previous_action")
        one_hot = keras.ops.one_hot(previous_action, spaces.action_size)
        embedding = settings.previous_action_units
        inputs = observation if embedding is None else [observation, previous_action]
        if settings.network:
            size = spaces.action_size
            extra_input = None if embedding is None else size
            own = layers.users_network(settings.network, spaces.observation, size, size, extra_input)
            return keras.Model(inputs, own(observation if embedding is None else [observation, one_hot]))

        if len(features.shape) == 4:
            features = layers.conv_stack(features, settings.conv_filters, layers.NATURE_KERNELS)
        else:
            features = layers.dense_stack(features, settings.hidden_units, "dense")
        if embedding is not None:
            features = keras.layers.Concatenate()([features, layers.dense_stack(one_hot, embedding, "embed")])

        def head(name: str, size: int) -> keras.KerasTensor:
            hidden = layers.dense_stack(features, settings.head_units, f"{name}_fc")
            return keras.layers.Dense(size, name=f"{name}_out")(hidden)

        per_action = head("action", spaces.action_size)
        if settings.head == "dueling":
            return keras.Model(inputs, layers.Dueling()(head("value", 1), per_action), name="q_network")
        # The origin subtracts a free scalar where the mean advantage belongs.
        return keras.Model(inputs, per_action - head("offset", 1), name="q_network")

    def create_agent(
        self, settings: ApexSettings, spaces: Spaces, model: keras.Model, make: Callable[..., ApeX]
    ) -> ApeX:
        agent = make(
            model,
            build_optimizer(settings.optimizer, model),
            target=self.network(settings, spaces),
            target_period=settings.target_period,
            epsilon=settings.exploration(0, settings.num_actors, 0),
            eval_epsilon=settings.eval_epsilon,
            learning_rate=settings.start_learning_rate,
            clip=functools.partial(clip_by_global_norm, limit=settings.gradient_clip_norm),
            spaces=network_spaces(spaces),
        )
        agent.reset_targets()
        return agent

    def make_loop(self, settings: ApexSettings, plan: Plan, agent: ApeX) -> Learner:
        return Learner(settings, plan, agent, self._endpoint)

    def make_env(self, settings: ApexSettings, *, render: bool = False) -> gym.Env:
        return _policys_env(settings, 0, survey(settings)[0].action_size, render)

    def plan(self, settings: ApexSettings) -> Plan:
        spaces, protocol = survey(settings)
        replay_bytes = settings.replay_capacity * _row_bytes(settings, spaces, protocol)
        if settings.previous_action_units is not None:
            spaces = spaces.with_previous_action()
        batch = settings.batch_size, "apex.batch_size"
        return Plan(spaces, protocol, settings.total_steps, replay_bytes, "replay_capacity", batch=batch)

    def evaluate(
        self, settings: ApexSettings, policy: Policy, episodes: int, seed: int, watch: Watch, render: bool
    ) -> Evaluation:
        """`episodes` games of each environment."""
        by_game = {}
        for game, index in first_actors(settings).items():
            with contextlib.closing(_policys_env(settings, index, policy.spaces.action_size, render)) as env:
                by_game[game] = play_games(env, policy, episodes, seed, settings.eval_max_steps, watch)
        return SeveralGames.of(by_game)

    def launch(self, job: Job, train_here: Callable[[Job], RunSummary]) -> RunSummary | None:
        settings = job.config.settings
        role = roles.role_of(roles.Role(job.job_name, job.task, job.learner), os.environ)
        if role is None:
            require_memory(settings.num_actors * _ACTOR_BYTES, f"{settings.num_actors} actors", "--workers")
            return train_here(job)
        address = roles.resolved(role.learner or str(roles.Address(settings.server_ip, settings.server_port)))
        self._endpoint = roles.endpoint_at(address, os.environ)
        if role.job_name == "actor":
            act(LearnerClient(job.config, role.task or 0, self._endpoint))
            return None
        roles.checked_free(address)
        if role.num_actors not in (None, settings.num_actors):
            logger.info("The cluster's size sets apex.num_actors to %d.", role.num_actors)
            job = dataclasses.replace(job, config=job.config.with_settings(num_actors=role.num_actors))
        return train_here(job)


def _policys_env(settings: ApexSettings, index: int, num_actions: int, render: bool) -> gym.Env:
    env = actors_env(settings, index, num_actions, render=render)
    return env if settings.previous_action_units is None else ShowPreviousAction(env)


def _row_bytes(settings: ApexSettings, spaces: Spaces, protocol: dict[str, Any]) -> int:
    """For images an estimate, since it depends on how well they compress."""
    packer = Packer(spaces.observation)
    types = column_types(packer).values()
    fixed = _PRIORITY_BYTES + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in types)
    if not packer.compresses:
        return fixed
    with contextlib.closing(actors_env(settings, 0, spaces.action_size)) as env:
        frames = packer.pack(np.asarray(env.reset(seed=0)[0], spaces.observation.dtype))
    # Consecutive transitions share their frames. Only Atari's stacks are known to add just one a step.
    new_per_step = 1 if "emulator" in protocol else len(frames)
    consecutive = settings.sender(settings.trajectory, None).steps_per_batch
    per_row = (len(frames) + new_per_step * (consecutive + settings.n_step - 1)) / consecutive
    return fixed + round(per_row * _FRAME_GROWTH * max(map(sys.getsizeof, frames)))
