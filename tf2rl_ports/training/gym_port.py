"""The base of every port on a gymnasium environment, and of those on the off-policy and on-policy loops."""

import contextlib
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import keras

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.config.packing import PicklableEnvFactory
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.player import Players, Vector
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.loops.base import Loop
from tf2rl_ports.loops.collector import Collector, ReturnRule
from tf2rl_ports.loops.off_policy import OffPolicyLoop, replay_layout
from tf2rl_ports.loops.on_policy import OnPolicyLoop
from tf2rl_ports.loops.tensor_collector import TensorCollector
from tf2rl_ports.parallel.env_workers import PlayersInProcesses
from tf2rl_ports.parallel.resources import core_count
from tf2rl_ports.policy.policy import Policy, policy_of
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.tensor_envs.vector import TensorVector, tensor_env_in
from tf2rl_ports.training.contract import Plan, Port, build_agent
from tf2rl_ports.training.trainer import Trainer

S = TypeVar("S", bound=Any)

_OWN_SHARE_OF_STALL = 0.9
"""A hung worker is reported a little before the run's own watchdog would, since this message can name it."""


def factory_of(settings: Any, name: str) -> Callable[..., gym.Env]:
    given = {key: getattr(settings, key, None) for key in ("atari", "wrappers", "max_episode_steps")}
    options = {key: value for key, value in given.items() if value}
    return functools.partial(make_env, name, handling=settings.env_handling, **options)


class GymPort(Port[S]):
    """A port names its `settings_type` and `agent_type`, and writes `network` and `create_agent`."""

    agent_type: ClassVar[type[Agent]]
    actions: ClassVar[tuple[str, ...]] = ("discrete",)
    """The kinds that it takes: "discrete", "continuous", "bounded" (continuous, with finite bounds), "multiple"."""
    weight_copies: ClassVar[int] = 4
    """See `Plan`."""

    @abstractmethod
    def network(self, settings: S, spaces: Spaces) -> keras.Model:
        """The untrained model that acts."""

    @abstractmethod
    def create_agent(self, settings: S, spaces: Spaces, model: keras.Model, make: Callable[..., Any]) -> Any:
        """Calls `make(model, optimizer, ...)`, which is `agent_type` or a user's subclass, with the spaces, devices,
        seed and `settings.learning_rate` filled in. Build any further networks and optimizers here."""

    def make_loop(self, settings: S, plan: Plan, agent: Any) -> Loop:
        """Write this, or else `trainer`."""
        raise NotImplementedError

    def env_factory(self, settings: S) -> Callable[..., gym.Env]:
        """It may be sent to a process without TensorFlow, so it must not refer to `settings`."""
        return factory_of(settings, getattr(settings, settings.flags["env"]))

    def make_env(self, settings: S, *, render: bool = False) -> gym.Env:
        return self.env_factory(settings)(render=render)

    def plan(self, settings: S) -> Plan:
        spaces, protocol = self.probe(settings)
        return Plan(self.suitable(spaces), protocol, None, weight_copies=self.weight_copies)

    def spaces_for(self, settings: S, env: gym.Env) -> Spaces:
        return self.suitable(super().spaces_for(settings, env))

    def suitable(self, spaces: Spaces) -> Spaces:
        kinds = {kind.replace("bounded", "continuous"): True for kind in self.actions}
        spaces.require(self.owner, **kinds)
        if "bounded" in self.actions and spaces.continuous and not spaces.action.is_bounded():
            raise BadInput(
                f"{self.owner} scales its actor's output to the action bounds, and {spaces.action} is unbounded. "
                "Give the environment's action space finite bounds, or try ppo."
            )
        return spaces

    def policy(self, settings: S, spaces: Spaces) -> Policy:
        return policy_of(self.stock_agent(settings, spaces))

    def stock_agent(self, settings: S, spaces: Spaces) -> Any:
        """It needs no subclass of a user's, which may be gone."""
        return self.make_agent(dataclasses.replace(settings, agent=None, frozen_layers=()), spaces, Devices())

    def make_agent(self, settings: S, spaces: Spaces, devices: Devices) -> Any:
        rate = getattr(settings, "learning_rate", None)
        shared = {"spaces": spaces, "devices": devices, "learning_rate": rate}
        make = functools.partial(build_agent, self.agent_type, settings, **shared)
        with devices.scope():
            return self.create_agent(settings, spaces, self.network(settings, spaces), make)

    def trainer(self, settings: S, plan: Plan, devices: Devices) -> Trainer[S]:
        if plan.batch and plan.batch[0] < len(devices):
            rows, setting = plan.batch
            raise BadInput(f"A batch of {rows} cannot be split over {len(devices)} devices. Raise {setting}.")
        agent = self.make_agent(settings, plan.spaces, devices)
        return Trainer(self, settings, self.make_loop(settings, plan, agent))


class OffPolicyPort(GymPort[S]):
    """For `OffPolicySettings`."""

    loop_type: ClassVar[type[OffPolicyLoop[Any]]] = OffPolicyLoop

    def plan(self, settings: S) -> Plan:
        plan = super().plan(settings)
        with contextlib.closing(self.make_env(settings)) as env:
            replay_bytes = settings.memory_size * replay_layout(env).row_bytes
        return dataclasses.replace(
            plan,
            total_steps=settings.num_frames,
            replay_bytes=replay_bytes,
            replay_setting="memory_size",
            batch=(settings.batch_size, f"{self.owner}.batch_size"),
        )

    def make_loop(self, settings: S, plan: Plan, agent: Any) -> Loop:
        return self.loop_type(settings, agent, self.make_env(settings))


class OnPolicyPort(GymPort[S]):
    """For `OnPolicySettings`, and an `OnPolicyAgent`."""

    actions = ("discrete", "continuous", "multiple")
    loop_type: ClassVar[type[OnPolicyLoop[Any]]] = OnPolicyLoop
    rollout_settings: ClassVar[tuple[str, str]] = ("rollout_steps", "num_envs")
    """The names under which those two bind."""

    def plan(self, settings: S) -> Plan:
        plan, rows = super().plan(settings), settings.num_envs * settings.rollout_steps
        names = " or ".join(f"{self.owner}.{name}" for name in self.rollout_settings)
        # A rollout's steps are held apart, and then joined.
        rollout_bytes = 2 * rows * plan.spaces.observation.low.nbytes
        return dataclasses.replace(
            plan,
            total_steps=settings.total_steps,
            replay_bytes=rollout_bytes,
            replay_setting=self.rollout_settings[0],
            batch=(rows // settings.minibatches, names),
        )

    def make_loop(self, settings: S, plan: Plan, agent: Any) -> Loop:
        if agent.memory.size and settings.num_envs % (parts := settings.minibatches * len(agent.devices)):
            raise BadInput(
                "With an LSTM each minibatch and each device takes whole environments: make "
                f"{self.owner}.{self.rollout_settings[1]} a multiple of {parts}."
            )
        rule, rng = self.return_rule(settings, plan.protocol), stream(settings.seed, "explore")
        environments = self.environments(settings, plan, agent)
        compiles = isinstance(environments, TensorVector) and settings.execution == "fast"
        if compiles and (agent.acts_in_python or agent.overrides("forward", "reset")):
            name, compiles = type(agent).__name__, False
            logger.info("%s acts in Python, so it steps this environment one call at a time.", name)
        kind = TensorCollector if compiles and len(agent.devices) == 1 else Collector
        return self.loop_type(settings, kind(agent, environments, settings.rollout_steps, rule, rng))

    def return_rule(self, settings: S, protocol: Mapping[str, Any]) -> ReturnRule:
        normalizer = RewardNormalizer.if_asked(dict(protocol), settings.gamma)
        return ReturnRule(settings.gamma, settings.gae_lambda, settings.timeout_is_terminal, normalizer)

    def environments(self, settings: S, plan: Plan, agent: Any) -> Vector:
        """By default only the emulator gets processes: cheap environments step faster than a message travels."""
        seeds = [derived_seed(settings.seed, "environment", index) for index in range(settings.num_envs)]
        if plan.protocol.get("tensor"):
            with contextlib.closing(self.make_env(settings)) as env:
                if tensor_env := tensor_env_in(env):
                    return TensorVector(tensor_env, env, len(seeds), seeds[0])
            logger.info(
                "Wrappers work in Python, so each copy of this environment is stepped one call at a time."
            )
        processes = settings.env_processes
        if processes is None:
            they_pay = "emulator" in plan.protocol and min(core_count(), len(seeds)) > 1
            processes = core_count() if they_pay else 0
        if not processes:
            return Players(self.env_factory(settings), seeds)
        factory = PicklableEnvFactory(_with_registration(self.env_factory(settings), settings.env))
        patience = _OWN_SHARE_OF_STALL * settings.stall_seconds
        return PlayersInProcesses(factory, seeds, min(processes, len(seeds)), patience)


def _with_registration(factory: Callable[[], gym.Env], name: str) -> Callable[[], gym.Env]:
    """A new process lacks what this program has registered."""
    spec = gym.registry.get(name)

    def make() -> gym.Env:
        if spec:
            gym.registry[spec.id] = spec
        return factory()

    return make
