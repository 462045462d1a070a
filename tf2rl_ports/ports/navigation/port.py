"""Builds the agent and the workers of nav_a3c and of nav_dqn from their settings, or from the origin's checkpoint."""

import copy
import dataclasses
import functools
import re
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym

from tf2rl_ports.agents.nav_a3c import NavA3C
from tf2rl_ports.agents.nav_dqn import NavDQN
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.loops.asynchronous import thread_agents
from tf2rl_ports.policy.evaluation import Watch
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.ports.navigation.evaluation import NavigationEvaluation, evaluate_tasks
from tf2rl_ports.ports.navigation.factored import ClipEach, Factored
from tf2rl_ports.ports.navigation.loop import A3CWorker, DQNWorker, Memory, NavigationLoop, S, Worker
from tf2rl_ports.ports.navigation.networks import Architecture, Network
from tf2rl_ports.ports.navigation.pictures import GoalBeside
from tf2rl_ports.ports.navigation.scenes.graph import ACTIONS
from tf2rl_ports.ports.navigation.scenes.scene import FEATURES
from tf2rl_ports.ports.navigation.settings import A3CSettings, DQNSettings
from tf2rl_ports.ports.navigation.tasks import Task, evaluation_tasks, load_tasks, make_task_env, spaces_of
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Optimizer, RMSProp
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import GymPort
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted, OldCheckpoint, require_setting
from tf2rl_ports.training.trainer import Trainer

_TRUNK = {"fc": "siamese", "fc_1": "fusion"}
_HEAD = {"fc": "hidden", "fc_1": "policy", "fc_2": "value"}
_SLOTS = {"RMSPropApplier": "rms", "RMSPropApplier_1": "momentum"}


class NavigationPort(GymPort[S]):
    """The shared weights lie on the first device, and the workers take the devices in turn."""

    draws_paths = True
    outputs: ClassVar[tuple[tuple[str, int], ...]]
    """The output layers of a head, and their sizes."""
    worker_type: ClassVar[type[Worker]]

    def make_env(self, settings: S, *, render: bool = False) -> gym.Env:
        """The first task's. With `render`, every scene must have views."""
        tasks = load_tasks(settings, settings.tasks)
        envs = [make_task_env(settings, task, settings.longest_episode) for task in tasks]
        if render:
            envs = [GoalBeside(env, task.name) for env, task in zip(envs, tasks, strict=True)]
        return envs[0]

    def plan(self, settings: S) -> Plan:
        settings.require_steps_within("max_steps")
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

    def spaces_for(self, settings: S, env: gym.Env) -> Spaces:
        ours, theirs = spaces_of(settings), env.observation_space
        parts = theirs.spaces if isinstance(theirs, gym.spaces.Dict) else {}
        shapes = {name: part.shape for name, part in parts.items()}
        stack = (FEATURES, settings.history_length)
        if not shapes.get("history") == shapes.get("target") == stack:
            raise BadInput(
                f"A navigation agent observes a history and a target of shape {stack}, not {theirs}."
            )
        if "scene" not in shapes and len(settings.scenes) > 1:
            raise BadInput(
                f"The tasks lie in {len(settings.scenes)} scenes, so observations need a `scene` to choose "
                "the head. Add that key, or bind tasks to one scene."
            )
        if env.action_space != ours.action:
            raise BadInput(f"A navigation agent's actions are {ours.action}, not {env.action_space}.")
        return ours

    def network(self, settings: S, spaces: Spaces) -> Network:
        sizes = (settings.history_length, settings.trunk_width, settings.head_width, self.outputs)
        shape, rng = Architecture(*sizes, settings.centre_features), stream(settings.seed, "weights")
        return Network.drawn(shape, len(settings.scenes), rng, settings.head_initializer)

    def create_agent(self, settings: S, spaces: Spaces, model: Network, make: Callable[..., Any]) -> Any:
        rmsprop = functools.partial(
            RMSProp,
            decay=settings.rmsprop_decay,
            epsilon=settings.rmsprop_epsilon,
            momentum=settings.rmsprop_momentum,
            initial_mean_square=settings.rmsprop_initial_mean_square,
        )
        options, optimizer = self.agent_options(settings, model), settings.optimizer or rmsprop
        rate, clip = settings.learning_rate(0), ClipEach(settings.clip_norm)
        return make(model, build_optimizer(optimizer, model), learning_rate=rate, clip=clip, **options)

    @abstractmethod
    def agent_options(self, settings: S, model: Network) -> dict[str, Any]: ...

    def trainer(self, settings: S, plan: Plan, devices: Devices) -> Trainer[S]:
        listed = load_tasks(settings, settings.tasks)
        tasks = [listed[index % len(listed)] for index in range(settings.worker_count)]
        envs = [make_task_env(settings, task, settings.longest_episode) for task in tasks]
        return Trainer(self, settings, self.loop_on(settings, tasks, envs, devices))

    def loop_on(
        self, settings: S, tasks: list[Task], envs: list[gym.Env], devices: Devices
    ) -> NavigationLoop:
        """With a worker for each task and its environment."""
        with devices.alone(0).as_default():
            agent = self.make_agent(settings, spaces_of(settings), devices.alone(0))
        agent.usual_rows, workers = settings.rollout_length, []
        # Compiled code holds on to its head, and to a worker's own target network.
        kinds = range(len(tasks)) if agent.target_pairs else [task.head for task in tasks]
        for index, own in enumerate(thread_agents(agent, devices, kinds)):
            self.assign(own, settings, tasks[index], index)
            player = Player(envs[index], derived_seed(settings.seed, "environment", index))
            rng = stream(settings.seed, "explore", index)
            workers.append(self.worker_type(settings, own, tasks[index], player, rng))
            if settings.execution == "fast" and type(agent) in (NavA3C, NavDQN) and not settings.optimizer:
                workers[-1].update = Factored(own).update
        return NavigationLoop(settings, agent, workers)

    def assign(self, agent: Any, settings: S, task: Task, index: int) -> None:
        """Gives a worker's agent attributes of its own, and keeps it from the heads of other scenes."""
        vars(agent).update(agent.holdings.plain_copies())
        agent.rng = stream(derived_seed(settings.seed, "agent", index), "agent")
        heads = enumerate(agent.model.heads)
        others = [layer for head, layers in heads if head != task.head for layer in layers]
        agent.model = agent.model.of_scene(task.head)
        for name, held in vars(agent).items():
            if isinstance(held, Optimizer):  # A copy shares the slots, so a tensor has one mean square.
                setattr(agent, name, copy.copy(held))
                getattr(agent, name).freeze([weight for layer in others for weight in layer.weights])

    def evaluate(
        self, settings: S, policy: Policy, episodes: int, seed: int, watch: Watch, render: bool
    ) -> NavigationEvaluation:
        return evaluate_tasks(settings, policy, episodes, seed, watch, render)


class NavA3CPort(NavigationPort[A3CSettings]):
    settings_type, agent_type, worker_type = A3CSettings, NavA3C, A3CWorker
    outputs = (("policy", ACTIONS), ("value", 1))

    def agent_options(self, settings: A3CSettings, model: Network) -> dict[str, Any]:
        return {"entropy_beta": settings.entropy_beta}

    def read_tf1(self, path: Path, settings: A3CSettings) -> Converted:
        """In the origin's checkpoints, only a suffix and the depth tell the layers apart."""
        checkpoint = OldCheckpoint(path)
        checkpoint.require("navigation/W_fc", "the navigation A3C")
        scenes = sorted(name.split("/")[1] for name in checkpoint.names("navigation/[^/]+/W_fc"))
        if scenes != settings.scenes:
            example = ", ".join(f"'{scene}': [GOAL]" for scene in scenes)
            raise BadInput(
                f"The checkpoint has heads for {', '.join(scenes)}, and the tasks are in {', '.join(settings.scenes)}. "
                f'It records no goals, so give them: -p "nav_a3c.tasks = {{{example}}}"'
            )
        require_setting("nav_a3c.centre_features", settings.centre_features, False)
        step = re.search(r"-(\d+)$", checkpoint.prefix.name)
        if not step:
            logger.warning(
                "The origin keeps the step in the file's name, and this one has none: counting from 0."
            )
        converted = Converted(str(checkpoint.prefix), int(step[1]) if step else 0, {})
        layers = {("navigation", theirs): ours for theirs, ours in _TRUNK.items()}
        for head, scene in enumerate(settings.scenes):
            layers |= {(f"navigation/{scene}", theirs): f"{ours}_{head}" for theirs, ours in _HEAD.items()}
        for (scope, theirs), layer in layers.items():
            for letter, weight in (("W", "kernel"), ("b", "bias")):
                name, ours = f"{scope}/{letter}_{theirs}", f"{layer}/{weight}"
                # Our kernels are [units, inputs].
                converted.weights[ours] = checkpoint.take(name).T
                converted.slots[ours] = {
                    slot: checkpoint.take(f"{name}/{ending}").T
                    for ending, slot in _SLOTS.items()
                    if checkpoint.names(re.escape(f"{name}/{ending}"))
                }
        # Each thread's copy of the weights, and its gradient buffers, are overwritten before every use.
        checkpoint.skip(r"thread-\d+/.*")
        checkpoint.finish()
        return converted


class NavDQNPort(NavigationPort[DQNSettings]):
    settings_type, agent_type, worker_type = DQNSettings, NavDQN, DQNWorker
    outputs = (("q", ACTIONS),)

    def plan(self, settings: DQNSettings) -> Plan:
        workers = settings.worker_count
        return dataclasses.replace(
            super().plan(settings),
            replay_bytes=workers * settings.memory_size * Memory(1, settings.history_length).rows.nbytes,
            replay_setting="memory_size",
            weight_copies=3 + workers,
        )

    def agent_options(self, settings: DQNSettings, model: Network) -> dict[str, Any]:
        return {
            "target": _target(settings, model, "global"),
            "loss_scale": settings.loss_scale,
            "epsilon": settings.epsilon,
            "eval_epsilon": 1 - settings.eval_greedy_probability,
            "synced_layers": settings.synced_layers,
            "target_period": max(settings.target_sync_period // settings.rollout_length, 1),
        }

    def assign(self, agent: NavDQN, settings: DQNSettings, task: Task, index: int) -> None:
        super().assign(agent, settings, task, index)
        with agent.devices.as_default():
            agent.target = _target(settings, agent.model, index)
        agent.target_pairs = [(agent.target, agent.model), *agent.target_pairs[1:]]


def _target(settings: DQNSettings, network: Network, owner: int | str) -> Network:
    rng = stream(settings.seed, "target", owner)
    target = Network.drawn(network.architecture, len(network.heads), rng, settings.head_initializer)
    if settings.initial_target == "copy":
        weights.blend_into(target, network)
    return target
