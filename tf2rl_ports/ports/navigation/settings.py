"""Everything that binds as `nav_a3c.<name>` or `nav_dqn.<name>`, and nav_dqn's rules in pairs: the origin's first."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from annotated_types import Ge, Le, MinLen

from tf2rl_ports.config import CommonSettings, Part, choice, free, used_only
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.networks import INITIALIZERS
from tf2rl_ports.quantities import (
    Count,
    Decay,
    Fault,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Width,
    WorkerCount,
)
from tf2rl_ports.rl.schedules import linear
from tf2rl_ports.training.optimizer_parts import keras_optimizer

Goals = Annotated[dict[str, Annotated[tuple[Count, ...], MinLen(1)]], MinLen(1)]
"""The goal states of each scene."""
Size = Annotated[int, Ge(1), Le(4096)]

_MAX_RUNNING_SUMS = 128  # all of a cycle's gradients are held at once


def on_exact_multiple(steps_before: int, steps_after: int, period: int) -> bool:
    """Syncs only if a rollout ends on a multiple of the period, which misses about four in five."""
    return steps_after % period == 0


def on_passing_multiple(steps_before: int, steps_after: int, period: int) -> bool:
    return steps_after // period > steps_before // period


def of_latest_step(stored: np.ndarray, latest: bool) -> np.ndarray:
    """The whole batch counts as terminal if the step just played was."""
    return np.full(stored.shape, latest)


def of_each_transition(stored: np.ndarray, latest: bool) -> np.ndarray:
    return stored


def running_sums(batch_size: int) -> np.ndarray:
    """[updates, samples] loss weights: an update after each sample, with the sum of all gradients so far."""
    return np.tri(batch_size, dtype=np.float32)


def one_mean(batch_size: int) -> np.ndarray:
    """[1, samples] loss weights: one update with the mean gradient."""
    return np.full((1, batch_size), 1 / batch_size, np.float32)


SYNC_RULES = {"on_exact_multiple": on_exact_multiple, "on_passing_multiple": on_passing_multiple}
TERMINAL_FLAGS = {"of_latest_step": of_latest_step, "of_each_transition": of_each_transition}
BATCH_UPDATES = {"running_sums": running_sums, "one_mean": one_mean}


@dataclass(frozen=True, kw_only=True)
class NavigationSettings(CommonSettings):
    flags: ClassVar[Mapping[str, str]] = {"workers": "threads"}

    scene_dir: str = free("data")
    """The folder of the `<scene>.h5` files. A relative path starts at the working directory."""
    tasks: Goals = field(default_factory=lambda: {"bathroom_02": (26, 69), "kitchen_02": (134, 329)})
    """The goal states of each scene."""
    threads: WorkerCount = 4
    """Threads that play at once; also `--workers`. They share out the tasks, however many."""
    max_steps: PositiveCount = 10_000_000
    """Agent steps of all threads. The learning rate falls linearly to zero there."""

    history_length: Annotated[int, Ge(1), Le(16)] = 4
    """Views per observation."""
    features_per_state: Annotated[PositiveCount | None, Fault(1)] = None
    """How many of a state's feature vectors are drawn from; None for all."""
    freeze_history_on_collision: Annotated[bool, Fault(True)] = False
    """A collision leaves the history as it was, so the agent cannot see it."""
    reward_goal: float = 10.0
    """The reward for reaching the goal."""
    reward_collision: Annotated[float, Fault(-0.1)] = -0.01
    """The reward for a step that collides."""
    reward_move: float = -0.01
    """The reward for any other step."""
    longest_episode: Annotated[PositiveCount, Fault(5002)] = 5000
    """A training episode is cut after this many steps."""
    bootstrap_at_cap: Annotated[bool, Fault(False)] = True
    """A cut episode's last state keeps its value, and does not count as an ending."""

    centre_features: bool = False
    """Subtracts the mean of each input's features. It is not in the paper, and learns sooner."""
    trunk_width: Width = 512
    """Units of the siamese layer and of the fusion layer."""
    head_width: Width = 512
    """Units of a head's hidden layer."""
    head_initializer: Part = choice(INITIALIZERS, "fan_in_uniform")
    """How a head's first weights are drawn."""

    rollout_length: Size = 5
    """The most steps that a worker plays between updates."""
    gamma: Fraction = 0.99
    """The discount per step."""
    lr_low: Positive = 1e-4
    """The low end of the range of the first learning rate."""
    lr_high: Positive = 1e-2
    """The high end of the range of the first learning rate."""
    lr_log_rate: Fraction = 0.4226
    """The first learning rate lies this far from `lr_low` to `lr_high`, on a log scale."""
    clip_norm: Positive = 40.0
    """Each tensor of the gradient is clipped to this norm."""
    optimizer: Part | None = choice({"keras_optimizer": keras_optimizer}, None)
    """`@keras_optimizer`, or your own, in the place of the origin's RMSProp."""
    rmsprop_decay: Decay = 0.99
    """The decay of RMSProp's mean squares."""
    rmsprop_epsilon: Positive = 0.1
    """RMSProp's epsilon, which is inside the root."""
    rmsprop_momentum: Decay = 0.0
    """RMSProp's momentum."""
    rmsprop_initial_mean_square: NonNegative = 1.0
    """Where RMSProp's mean squares start."""

    eval_tasks: Goals | None = free(None, shapes_results=True)
    """The goals that evaluation plays, in trained scenes; None for the trained ones."""
    held_out_distances: tuple[PositiveCount, ...] = free((), shapes_results=True)
    """Evaluation adds untrained goals that lie so many steps from the nearest trained one."""
    held_out_goals: PositiveCount = free(4, shapes_results=True)
    """The most held-out goals for each scene and distance."""
    eval_max_steps: PositiveCount = 10_000
    """An evaluation episode is cut off after this many steps, and counts as a failure."""
    eval_interval: PositiveCount | None = None
    """Agent steps between evaluations in training; None for only the closing one."""
    eval_episodes: Count = 0
    """Episodes of every task in each evaluation in training; 0 for no evaluations."""

    def __post_init__(self) -> None:
        for name, tasks in (("tasks", self.tasks), ("eval_tasks", self.eval_tasks or {})):
            for scene, goals in tasks.items():
                if len(set(goals)) < len(goals):
                    raise BadInput(f"{name} lists a goal of {scene} twice: {list(goals)}.")

    def unused(self) -> dict[str, str]:
        rmsprop = ("rmsprop_decay", "rmsprop_epsilon", "rmsprop_momentum", "rmsprop_initial_mean_square")
        return {
            **super().unused(),
            **used_only(False, "to Conv2D and Dense layers, and this network has none", "precision"),
            **used_only(not self.optimizer, "to the origin's RMSProp", *rmsprop),
            **used_only(self.held_out_distances, "with held_out_distances", "held_out_goals"),
            **self.unused_without("eval_episodes"),
        }

    def for_weights_of(self, trained: Self) -> Self:
        """The heads are those of training, so other `tasks` only choose what is played."""
        rebound = self.tasks != trained.tasks and self.eval_tasks in (None, trained.eval_tasks)
        return replace(self, tasks=trained.tasks, eval_tasks=self.tasks if rebound else self.eval_tasks)

    def name_for_weight(self, name: str, source: CommonSettings) -> str | None:
        """A head goes to the scene of the same name, and a new scene's starts afresh."""
        of_head = re.fullmatch(r"(\w+)_(\d+)(/.+)", name)
        if not (of_head and isinstance(source, NavigationSettings)):
            return name
        layer, scene, weight = of_head[1], source.scenes[int(of_head[2])], of_head[3]
        return f"{layer}_{self.head_of(scene)}{weight}" if scene in self.tasks else None

    def head_of(self, scene: str) -> int:
        if scene not in self.tasks:
            raise BadInput(
                f"The scene {scene} is not among the trained ones: the network has heads only for "
                f"{', '.join(self.scenes)}. To learn a new scene, list it in the tasks of a new run."
            )
        return self.scenes.index(scene)

    @property
    def scenes(self) -> list[str]:
        """In the order of the network's heads."""
        return sorted(self.tasks)

    @property
    def worker_count(self) -> int:
        """Every task has a worker, and so has every thread."""
        return max(self.threads, sum(map(len, self.tasks.values())))

    @property
    def learning_rate(self) -> Callable[[int], float]:
        """Starts at the point `lr_log_rate` of the way from `lr_low` to `lr_high` on a log scale."""
        exponent = (1 - self.lr_log_rate) * math.log(self.lr_low) + self.lr_log_rate * math.log(self.lr_high)
        return functools.partial(linear, math.exp(exponent), 0.0, self.max_steps)


@dataclass(frozen=True, kw_only=True)
class A3CSettings(NavigationSettings):
    entropy_beta: NonNegative = 0.01
    """The weight of the policy's entropy in the loss."""
    reward_clip: Positive | None = 1.0
    """Rewards are learnt within this of zero, so the goal's 10 counts as 1; None for no limit."""


@dataclass(frozen=True, kw_only=True)
class DQNSettings(NavigationSettings):
    head_width: Annotated[Width, Fault(10)] = 512
    gamma: Fraction = 0.9
    """The discount per step."""

    greedy_probability: Fraction = 0.9
    """The chance of the greedy action in training."""
    exploration_steps: Count = 0
    """The chance of the greedy action rises from 0 over this many agent steps."""
    eval_greedy_probability: Fraction = 0.9
    """The chance of the greedy action in evaluation."""

    memory_size: Annotated[PositiveCount, Fault(1)] = 50_000
    """Transitions in each worker's memory."""
    batch_size: Annotated[Size, Fault(1)] = 32
    """Transitions that a worker samples after each rollout."""
    terminal_flags: Annotated[Part, Fault("of_latest_step")] = choice(TERMINAL_FLAGS, "of_each_transition")
    """Whether each transition's own ending counts, or that of the step just played."""
    batch_updates: Annotated[Part, Fault("running_sums")] = choice(BATCH_UPDATES, "one_mean")
    """One update for a batch, or one for each of its samples."""
    loss_scale: Annotated[Positive, Fault(0.25)] = 1.0
    """Multiplies the squared TD error."""

    initial_target: Annotated[Literal["random", "copy"], Fault("random")] = "copy"
    """Whether a target network starts at random, or as a copy of the online one."""
    synced_layers: Annotated[Literal["head", "all"], Fault("head")] = "all"
    """Which layers a sync copies to the target network."""
    target_sync_period: PositiveCount = 200
    """A worker's own steps between syncs of its target network."""
    sync_rule: Annotated[Part, Fault("on_exact_multiple")] = choice(SYNC_RULES, "on_passing_multiple")
    """Whether a rollout must end on a multiple of the period to sync, or only pass one."""

    @property
    def epsilon(self) -> Callable[[int], float]:
        return functools.partial(linear, 1.0, 1 - self.greedy_probability, self.exploration_steps)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_updates.function is running_sums and self.batch_size > _MAX_RUNNING_SUMS:
            raise BadInput(
                f"@running_sums makes an update for every sample, and takes a batch_size up to "
                f"{_MAX_RUNNING_SUMS}. For a larger one, set nav_dqn.batch_updates = @one_mean."
            )
