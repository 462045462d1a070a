"""Ape-X behind the ports' contract."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.config.statements import Binding
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.policy.evaluation import Evaluation, Watch, play_games
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.policy.several_games import SeveralGames
from tf2rl_ports.ports.apex.cluster import roles
from tf2rl_ports.ports.apex.cluster.actor_process import act
from tf2rl_ports.ports.apex.cluster.client import LearnerClient
from tf2rl_ports.ports.apex.games import Survey, actors_env, first_actors, survey
from tf2rl_ports.ports.apex.networks import policy_of, q_network
from tf2rl_ports.ports.apex.origins_config import read_origins_config
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.stages import ShowPreviousAction, with_previous_action, without_previous_action
from tf2rl_ports.ports.apex.trainer import ApexTrainer
from tf2rl_ports.ports.apex.transitions import column_types
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import clip_by_global_norm
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.run import memory
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan, Port, build_agent
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.trainer import Trainer

logger = logging.getLogger(__name__)

_ACTOR_BYTES = 400e6
_PRIORITY_BYTES = 9
# A game's first screen is among its plainest.
_FRAME_GROWTH = 2


class ApexPort(Port[ApexSettings]):
    settings_type = ApexSettings
    takes_roles = True
    _endpoint: roles.Endpoint | None = None

    def launch(self, job: Job, train_here: Callable[[Job], RunSummary]) -> RunSummary | None:
        settings = job.config.settings
        role = roles.role_of(roles.Role(job.job_name, job.task, job.learner), os.environ)
        if role is None:
            memory.require(settings.num_actors * _ACTOR_BYTES, f"{settings.num_actors} actors", "--workers")
            return train_here(job)
        host = f"[{settings.server_ip}]" if ":" in settings.server_ip else settings.server_ip
        address = roles.resolved(role.learner or f"{host}:{settings.server_port}")
        endpoint = roles.endpoint_at(address, os.environ)
        if role.job_name == "actor":
            index = role.task or 0
            act(job.config, index, LearnerClient(job.config, index, endpoint))
            return None
        roles.checked_free(address)
        self._endpoint = endpoint
        if role.num_actors not in (None, settings.num_actors):
            logger.info("The cluster's size sets apex.num_actors to %d.", role.num_actors)
            config = job.config.with_settings(num_actors=role.num_actors)
            job = dataclasses.replace(job, config=config)
        return train_here(job)

    def read_origins_config(self, path: Path) -> list[Binding]:
        return read_origins_config(path)

    def make_env(self, settings: ApexSettings, *, render: bool = False) -> gym.Env:
        return _policys_env(settings, 0, survey(settings).spaces.action_size, render)

    def plan(self, settings: ApexSettings) -> Plan:
        found = survey(settings)
        spaces = (
            found.spaces if settings.previous_action_units is None else with_previous_action(found.spaces)
        )
        replay_bytes = settings.replay_capacity * _row_bytes(settings, found)
        return Plan(spaces, found.protocol, settings.total_steps, replay_bytes, "replay_capacity")

    def policy(self, settings: ApexSettings, spaces: Spaces) -> Policy:
        return policy_of(q_network(settings, spaces), settings, spaces)

    def spaces_for(self, settings: ApexSettings, env: gym.Env) -> Spaces:
        spaces = super().spaces_for(settings, env)
        spaces.require("apex", discrete=True)
        return spaces

    def make_agent(self, settings: ApexSettings, spaces: Spaces, devices: Devices) -> ApeX:
        with devices.scope():
            model, target = q_network(settings, spaces), q_network(settings, spaces)
            weights.blend_into(target, model)
            return build_agent(
                ApeX,
                settings,
                model,
                build_optimizer(settings.optimizer, model),
                target=target,
                target_period=settings.target_period,
                epsilon=settings.exploration(0, settings.num_actors, 0),
                learning_rate=settings.start_learning_rate,
                clip=functools.partial(clip_by_global_norm, limit=settings.gradient_clip_norm),
                spaces=without_previous_action(spaces),
                devices=devices,
            )

    def trainer(self, settings: ApexSettings, plan: Plan, devices: Devices) -> Trainer[ApexSettings]:
        devices.require_rows(settings.batch_size, "apex.batch_size")
        return ApexTrainer(
            self, settings, plan, self.make_agent(settings, plan.spaces, devices), self._endpoint
        )

    def evaluate(
        self, settings: ApexSettings, policy: Policy, episodes: int, seed: int, watch: Watch, render: bool
    ) -> Evaluation:
        """`episodes` games of each environment."""
        by_game = {}
        for game, index in first_actors(settings).items():
            with contextlib.closing(_policys_env(settings, index, policy.spaces.action_size, render)) as env:
                by_game[game] = play_games(env, policy, episodes, seed, settings.eval_max_steps, watch)
        return SeveralGames.of(by_game)


def _policys_env(settings: ApexSettings, index: int, num_actions: int, render: bool) -> gym.Env:
    env = actors_env(settings, index, num_actions, render=render)
    return env if settings.previous_action_units is None else ShowPreviousAction(env)


def _row_bytes(settings: ApexSettings, found: Survey) -> int:
    """For images an estimate, since it depends on how well they compress."""
    space = found.spaces.observation
    packer = Packer(space.shape, space.dtype)
    types = column_types(packer).values()
    fixed = _PRIORITY_BYTES + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in types)
    if not packer.compresses:
        return fixed
    frames = packer.pack(np.asarray(found.example, space.dtype))
    # Consecutive transitions share their frames. Only Atari's stacks are known to add just one a step.
    new_per_step = 1 if "emulator" in found.protocol else len(frames)
    consecutive = settings.sender(settings.trajectory, None).steps_per_batch
    per_row = (len(frames) + new_per_step * (consecutive + settings.n_step - 1)) / consecutive
    return fixed + round(per_row * _FRAME_GROWTH * max(map(sys.getsizeof, frames)))
