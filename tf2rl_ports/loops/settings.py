"""The settings that the off-policy and on-policy loops read. A port's own class adds its agent's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from tf2rl_ports.config import EnvName, EnvSettings, Part, choice, choices, free, used_only
from tf2rl_ports.config.parts import Options
from tf2rl_ports.envs.stages import deepmind_atari, playfield_atari
from tf2rl_ports.envs.wrappers import WRAPPERS
from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import (
    BatchSize,
    Count,
    Fault,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Width,
    WorkerCount,
)
from tf2rl_ports.rl.prioritised_replay import Prioritisation, ReplayByPriority
from tf2rl_ports.rl.replay import Layout, Replay
from tf2rl_ports.rl.schedules import linear

ATARI_PIPELINES: Options = {"deepmind_atari": deepmind_atari, "playfield_atari": playfield_atari}


def uniform(capacity: int, layout: Layout, gamma: float, n_step: int) -> Replay:
    return Replay(capacity, layout, gamma, n_step)


def prioritised(
    capacity: int,
    layout: Layout,
    gamma: float,
    n_step: int,
    *,
    alpha: Fraction = 0.6,
    epsilon: Positive = 0.001,
    beta_start: Fraction = 0.4,
    beta_increment: NonNegative = 2e-5,
) -> Replay:
    """Proportional prioritised replay (Schaul et al. 2016).

    alpha: A transition's priority is `(|error| + epsilon)^alpha`.
    epsilon: What keeps a priority above zero.
    beta_start: The first exponent of the importance weights, which at 1 undo the bias of the sampling.
    beta_increment: What each update adds to that exponent, up to 1.
    """
    rule = Prioritisation(alpha, epsilon, beta_start, beta_increment)
    return ReplayByPriority(capacity, layout, gamma, n_step, rule)


@dataclass(frozen=True, kw_only=True)
class LoopSettings(EnvSettings):
    wrappers: tuple[Part, ...] = choices(WRAPPERS)
    """Wrappers around the environment, the innermost first."""
    max_episode_steps: PositiveCount | None = None
    """Cuts an episode off after this many steps; None keeps the environment's own limit."""
    timeout_is_terminal: Annotated[bool, Fault(True)] = False
    """Whether an episode that is cut off counts as ended, so that no value follows its last step."""
    gamma: Fraction = 0.99
    """The discount for each step."""


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(LoopSettings):
    flags: ClassVar[Mapping[str, str]] = {"env": "env_name"}

    env_name: EnvName = "CartPole-v1"
    """The environment's id, or an Atari game's name."""
    num_frames: PositiveCount = 50_000
    """The run's length in agent steps."""
    hot_start: Count = 1000
    """Agent steps before the first update."""
    train_freq: PositiveCount = 1
    """Agent steps between updates."""
    replay: Part = choice({"uniform": uniform, "prioritised": prioritised}, "uniform")
    """How transitions are sampled: `@uniform`, or `@prioritised` by their errors."""
    memory_size: PositiveCount = 50_000
    """The transitions that the replay holds."""
    batch_size: BatchSize = 64
    """The transitions in one update."""
    n_step: Width = 1
    """The rewards that a target sums before it takes an estimated value."""
    eval_interval: PositiveCount | None = 5000
    """Agent steps between evaluations; None for none."""
    periodic_eval_episodes: PositiveCount = 10
    """The episodes of an evaluation during training."""
    num_eval_episodes: Count = 10
    """The episodes of the closing evaluation."""
    interval_MAR: PositiveCount = 10
    """The episodes whose returns the tag `train/MAR` averages."""

    def unused(self) -> dict[str, str]:
        periodic = self.eval_interval or self.stop_at_return is not None
        return super().unused() | used_only(periodic, "with an eval_interval", "periodic_eval_episodes")


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(LoopSettings):
    flags: ClassVar[Mapping[str, str]] = {"env": "env", "workers": "num_envs"}

    env: EnvName = "CartPole-v1"
    """The environment's id, or an Atari game's name."""
    atari: Part = choice(ATARI_PIPELINES, "deepmind_atari")
    """The pipeline that an Atari game goes through."""
    num_envs: WorkerCount = 8
    """The environments that are played side by side."""
    env_processes: Count | None = free(None)
    """Processes that step the environments; None is one per core on Atari, and else none."""
    total_steps: PositiveCount = 1_000_000
    """The run's length in agent steps, rounded down to whole rollouts."""
    rollout_steps: Width = 256
    """The steps that each environment takes in one rollout."""
    epochs: Width = 1
    """The passes over each rollout."""
    minibatches: Width = 1
    """The updates in each pass, on equal parts of the shuffled rollout."""
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation; 1 gives n-step returns."""
    learning_rate: Positive = 3e-4
    """The first learning rate."""
    final_learning_rate: NonNegative | None = None
    """The rate that is reached linearly at `total_steps`; None keeps the first."""
    eval_interval: PositiveCount | None = 100_000
    """Agent steps between evaluations; None for none."""
    eval_episodes: Count = 10
    """The episodes of each evaluation, and of the closing one."""

    def __post_init__(self) -> None:
        if self.rollout_size % self.minibatches:
            raise BadInput(
                f"minibatches = {self.minibatches} does not divide a rollout of {self.num_envs} x "
                f"{self.rollout_steps} steps. Change minibatches, num_envs or rollout_steps."
            )
        if self.final_learning_rate == 0:
            self.require_steps_within("total_steps")

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps

    def annealed(self, first: float, final: float, agent_steps: int) -> float:
        """For the updates on the rollout that ends at this step."""
        rollouts = max(self.total_steps // self.rollout_size, 1)
        return linear(first, final, rollouts, agent_steps // self.rollout_size - 1)

    def learning_rate_at(self, agent_steps: int) -> float | None:
        """None for a constant rate, which is left to the agent."""
        final = self.final_learning_rate
        return None if final is None else self.annealed(self.learning_rate, final, agent_steps)

    def is_finished_at(self, agent_steps: int) -> bool:
        return agent_steps > 0 and agent_steps + self.rollout_size > self.total_steps
