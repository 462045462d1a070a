"""nav_a3c and nav_dqn behind the ports' contract."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import tensorflow as tf

from tf2rl_ports.agents import nav_a3c as a3c
from tf2rl_ports.agents import nav_dqn as dqn
from tf2rl_ports.agents.base import Agent
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.evaluation import Watch
from tf2rl_ports.policy.policy import EpsilonGreedy, Policy, SampleProbabilities
from tf2rl_ports.ports.navigation.a3c import tf1
from tf2rl_ports.ports.navigation.a3c.loop import A3CWorker
from tf2rl_ports.ports.navigation.dqn.loop import DQNWorker
from tf2rl_ports.ports.navigation.dqn.memory import Memory
from tf2rl_ports.ports.navigation.evaluation import NavigationEvaluation, evaluate_tasks
from tf2rl_ports.ports.navigation.fast.agents import FastNavA3C, FastNavDQN
from tf2rl_ports.ports.navigation.fast.shared_model import SharedModel
from tf2rl_ports.ports.navigation.networks import Architecture, Network
from tf2rl_ports.ports.navigation.pictures import GoalBeside
from tf2rl_ports.ports.navigation.private_copy import PrivateCopy
from tf2rl_ports.ports.navigation.scenes.graph import ACTIONS
from tf2rl_ports.ports.navigation.scenes.scene import FEATURES
from tf2rl_ports.ports.navigation.settings import A3CSettings, DQNSettings, NavigationSettings
from tf2rl_ports.ports.navigation.tasks import Task, evaluation_tasks, load_tasks, make_task_env, spaces_of
from tf2rl_ports.ports.navigation.trainer import NavigationTrainer
from tf2rl_ports.ports.navigation.worker import S, Synchronized, Worker
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Optimizer, RMSProp
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan, Port, build_agent
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted


class NavigationPort(Port[S]):
    draws_paths = True
    outputs: ClassVar[Mapping[str, int]]
    """The output layers of a head, and their sizes."""
    agent_type: ClassVar[type[Agent]]
    fast_agent_type: ClassVar[type[Any]]
    worker_type: ClassVar[type[Worker]]

    @abstractmethod
    def policy_on(self, network: Network, settings: S, spaces: Spaces) -> Policy: ...

    @abstractmethod
    def agent_options(self, settings: S, network: Network, worker: int | None) -> dict[str, Any]:
        """The keywords of this port's agent on `network`: a worker's, or with None the global one."""

    @abstractmethod
    def batch_rows(self, settings: S) -> int: ...

    def make_env(self, settings: S, *, render: bool = False) -> gym.Env:
        """The first task's. With `render`, every scene must have views."""
        tasks = load_tasks(settings, settings.tasks)
        envs = [make_task_env(settings, task, settings.longest_episode) for task in tasks]
        if render:
            envs = [GoalBeside(env, task.name) for env, task in zip(envs, tasks, strict=True)]
        return envs[0]

    def plan(self, settings: S) -> Plan:
        if (settings.steps or 0) > settings.max_steps:
            raise BadInput(
                f"--steps {settings.steps:,} lies beyond max_steps = {settings.max_steps:,}, where the "
                "learning rate reaches zero. For a longer schedule, raise max_steps in a new run."
            )
        for scene in settings.eval_tasks or {}:
            settings.head_of(scene)
        scenes = ", ".join(settings.scenes)
        protocol = {"id": scenes, "name": scenes, "frames_per_step": 1}
        protocol["max_episode_steps"] = settings.longest_episode
        return Plan(spaces_of(settings), protocol, settings.max_steps, weight_copies=2)

    def launch(self, job: Job, train_here: Callable[[Job], RunSummary]) -> RunSummary:
        """Checks scenes and goals. `plan` does not, so that `show` needs no scene file and writes none."""
        settings = job.config.settings
        self.plan(settings)
        load_tasks(settings, settings.tasks)
        evaluation_tasks(settings)
        return train_here(job)

    def policy(self, settings: S, spaces: Spaces) -> Policy:
        return self.policy_on(self._network(settings), settings, spaces)

    def spaces_for(self, settings: S, env: gym.Env) -> Spaces:
        ours, theirs = spaces_of(settings), env.observation_space
        parts = theirs if isinstance(theirs, gym.spaces.Dict) else {}
        stack = (FEATURES, settings.history_length)
        if any(name not in parts.keys() or parts[name].shape != stack for name in ("history", "target")):  # noqa: SIM118
            raise BadInput(
                f"A navigation agent observes a history and a target of shape {stack}, not {theirs}."
            )
        if "scene" not in parts.keys() and len(settings.scenes) > 1:  # noqa: SIM118
            raise BadInput(
                f"The tasks lie in {len(settings.scenes)} scenes, so observations need a `scene` to choose "
                "the head. Add that key, or bind tasks to one scene."
            )
        if env.action_space != ours.action:
            raise BadInput(f"A navigation agent's actions are {ours.action}, not {env.action_space}.")
        return ours

    def make_agent(self, settings: S, spaces: Spaces, devices: Devices) -> Agent:
        with devices.scope():
            return self._agent(settings, self._network(settings), devices)

    def trainer(self, settings: S, plan: Plan, devices: Devices) -> NavigationTrainer[S]:
        listed = load_tasks(settings, settings.tasks)
        tasks = [listed[index % len(listed)] for index in range(settings.worker_count)]
        envs = [make_task_env(settings, task, settings.longest_episode) for task in tasks]
        return self.trainer_on(settings, tasks, envs, devices)

    def trainer_on(
        self, settings: S, tasks: list[Task], envs: list[gym.Env], devices: Devices
    ) -> NavigationTrainer[S]:
        """With a worker for each task and its environment. The workers take the devices in turn."""
        with tf.device(devices.names[0]):
            network = self._network(settings)
            agent = self._agent(settings, network, devices.alone(0))
        shared = SharedModel(network, agent.optimizer, devices.names[0])
        is_stock = type(agent) in (a3c.NavA3C, dqn.NavDQN) and self.worker_type in (A3CWorker, DQNWorker)
        fast = settings.execution == "fast" and is_stock and not (settings.optimizer or network.losses)
        workers = []
        for index, (task, env) in enumerate(zip(tasks, envs, strict=True)):
            player, device = (
                Player(env, derived_seed(settings.seed, "environment", index)),
                devices.alone(index),
            )
            with tf.device(device.names[0]):
                if fast:
                    own = self._fast_agent(settings, shared, task.head, player, device, index)
                else:
                    own = self._plain_agent(settings, agent, network, task.head, device, index)
            rng = stream(settings.seed, "explore", index)
            workers.append(self.worker_type(*own, player, task.scene, rng, settings))
        policy = self.policy_on(network, settings, spaces_of(settings))
        return NavigationTrainer(self, settings, agent, policy, workers, tasks)

    def evaluate(
        self, settings: S, policy: Policy, episodes: int, seed: int, watch: Watch, render: bool
    ) -> NavigationEvaluation:
        return evaluate_tasks(settings, policy, episodes, seed, watch, render)

    def _agent(self, settings: S, network: Network, devices: Devices) -> Agent:
        options = {**self._options(settings, network, None), "devices": devices}
        return build_agent(self.agent_type, settings, network, _optimizer(settings, network), **options)

    def _plain_agent(
        self, settings: S, global_agent: Agent, network: Network, head: int, device: Devices, index: int
    ) -> tuple[Agent, Synchronized]:
        copy, seed = network.copy_of_scene(head), derived_seed(settings.seed, "agent", index)
        own = dataclasses.replace(settings, frozen_layers=(), seed=seed)
        # XLA cannot reach the global weights from another device.
        if settings.execution == "fast" and device.names != global_agent.devices.names:
            own = dataclasses.replace(own, execution="plain")
        options = {**self._options(settings, copy, index), "devices": device}
        agent = build_agent(self.agent_type, own, copy, _optimizer(settings, copy), **options)
        return agent, PrivateCopy(agent, copy, global_agent, network, head).synchronized

    def _fast_agent(
        self, settings: S, shared: SharedModel, head: int, player: Player, device: Devices, index: int
    ) -> tuple[Agent, Synchronized]:
        scene = shared.of_scene(head, device.names[0])
        options = self._options(settings, scene.network, index)
        agent = self.fast_agent_type(scene.network, shared.optimizer, devices=device, **options)
        agent.attach(scene, player, self.batch_rows(settings), settings.clip_norm)
        return agent, agent.synchronized

    def _options(self, settings: S, network: Network, worker: int | None) -> dict[str, Any]:
        return {
            "learning_rate": settings.learning_rate(0),
            "clip": functools.partial(_clip_each, limit=settings.clip_norm),
            "spaces": spaces_of(settings),
            **self.agent_options(settings, network, worker),
        }

    def _network(self, settings: S) -> Network:
        architecture = Architecture(
            settings.history_length,
            settings.trunk_width,
            settings.head_width,
            self.outputs,
            settings.head_initializer,
            settings.centre_features,
        )
        return Network(architecture, len(settings.scenes), stream(settings.seed, "weights"))


def _optimizer(settings: NavigationSettings, network: Network) -> Optimizer:
    if settings.optimizer:
        return build_optimizer(settings.optimizer, network)
    return RMSProp(
        weights.trainable(network),
        decay=settings.rmsprop_decay,
        epsilon=settings.rmsprop_epsilon,
        momentum=settings.rmsprop_momentum,
        initial_mean_square=settings.rmsprop_initial_mean_square,
    )


def _clip_each(gradients: Sequence[tf.Tensor], limit: float) -> list[tf.Tensor]:
    return [tf.clip_by_norm(gradient, limit) for gradient in gradients]


class NavA3CPort(NavigationPort[A3CSettings]):
    settings_type = A3CSettings
    outputs: ClassVar[Mapping[str, int]] = {"policy": ACTIONS, "value": 1}
    agent_type, fast_agent_type, worker_type = a3c.NavA3C, FastNavA3C, A3CWorker

    def policy_on(self, network: Network, settings: A3CSettings, spaces: Spaces) -> Policy:
        return Policy(network, spaces, SampleProbabilities(), lambda seen: tf.nn.softmax(network(seen)[0]))

    def agent_options(self, settings: A3CSettings, network: Network, worker: int | None) -> dict[str, Any]:
        return {"entropy_beta": settings.entropy_beta}

    def batch_rows(self, settings: A3CSettings) -> int:
        return settings.rollout_length

    def read_tf1(self, path: Path, settings: A3CSettings) -> Converted:
        return tf1.convert(path, settings)


class NavDQNPort(NavigationPort[DQNSettings]):
    settings_type = DQNSettings
    outputs: ClassVar[Mapping[str, int]] = {"q": ACTIONS}
    agent_type, fast_agent_type, worker_type = dqn.NavDQN, FastNavDQN, DQNWorker

    def plan(self, settings: DQNSettings) -> Plan:
        workers = settings.worker_count
        return dataclasses.replace(
            super().plan(settings),
            replay_bytes=workers * settings.memory_size * Memory.row_bytes(settings.history_length),
            replay_setting="memory_size",
            weight_copies=2 + workers,
        )

    def policy_on(self, network: Network, settings: DQNSettings, spaces: Spaces) -> Policy:
        rule = EpsilonGreedy(1 - settings.eval_greedy_probability)
        return Policy(network, spaces, rule, lambda seen: network(seen)[0])

    def agent_options(self, settings: DQNSettings, network: Network, worker: int | None) -> dict[str, Any]:
        rng = stream(settings.seed, "target", "global" if worker is None else worker)
        target = Network(network.architecture, len(network.heads), rng)
        if settings.initial_target == "copy":
            weights.blend_into(target, network)
        return {
            "target": target,
            "loss_scale": settings.loss_scale,
            "epsilon": 1 - settings.greedy_probability,
            "synced_layers": settings.synced_layers,
            "target_period": max(settings.target_sync_period // settings.rollout_length, 1),
        }

    def batch_rows(self, settings: DQNSettings) -> int:
        return settings.batch_size
