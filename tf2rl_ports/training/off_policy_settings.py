"""The settings that DQN and DDPG share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from tf2rl_ports.config import used_only
from tf2rl_ports.config.env_settings import EnvSettings
from tf2rl_ports.quantities import BatchSize, Count, Fault, Fraction, PositiveCount, Width


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(EnvSettings):
    flags: ClassVar[Mapping[str, str]] = {"env": "env_name"}
    other_owners: ClassVar[tuple[str, ...]] = ("train_eval",)

    max_episode_steps: PositiveCount | None = None
    """Cuts an episode off after this many steps; None keeps the environment's own limit."""
    timeout_is_terminal: Annotated[bool, Fault(True)] = False
    """Whether an episode that is cut off counts as ended, so that no value follows its last step."""
    num_frames: PositiveCount = 50_000
    """The run's length in agent steps, which lasts to the end of that episode."""
    hot_start: Count = 1000
    """Agent steps before the first update."""
    memory_size: PositiveCount = 50_000
    """The transitions that the replay holds."""
    batch_size: BatchSize = 64
    """The transitions in one update."""
    gamma: Fraction = 0.99
    """The discount for each step."""
    n_step: Width = 1
    """The rewards that a target sums before it takes an estimated value."""
    eval_interval: PositiveCount | None = 5000
    """Agent steps between evaluations, each of which waits for an episode's end; None for none."""
    periodic_eval_episodes: PositiveCount = 10
    """The episodes of an evaluation during training."""
    num_eval_episodes: Count = 10
    """The episodes of the closing evaluation."""
    interval_MAR: PositiveCount = 10
    """The episodes whose returns the tag `train/MAR` averages."""

    def unused(self) -> dict[str, str]:
        periodic = self.eval_interval or self.stop_at_return is not None
        return super().unused() | used_only(periodic, "with an eval_interval", "periodic_eval_episodes")
