"""Everything that binds as `sac.<name>` or `td3.<name>`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from tf2rl_ports.config import EnvName, Part, choice
from tf2rl_ports.loops.settings import OffPolicySettings
from tf2rl_ports.quantities import (
    BatchSize,
    Count,
    Fault,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Width,
)
from tf2rl_ports.rl.optimizers import Adam
from tf2rl_ports.training.optimizer_parts import keras_optimizer


@dataclass(frozen=True, kw_only=True)
class SpinningUpSettings(OffPolicySettings):
    aliases: ClassVar[Mapping[str, str | None]] = {"update_after": "hot_start", "update_every": "train_freq"}

    env_name: EnvName = "Pendulum-v1"
    memory_size: PositiveCount = 1_000_000
    batch_size: BatchSize = 256
    train_freq: PositiveCount = 10
    """Agent steps between two bursts, each of as many updates."""

    start_steps: Count = 1000
    """Agent steps of uniformly random actions."""
    max_ep_len: Annotated[PositiveCount | None, Fault(1000)] = None
    """The origin's time limit: an episode of this length is cut off, and one of any other counts as ended."""
    action_bounds: Annotated[Literal["own", "first"], Fault("first")] = "own"
    """Whether each dimension has its own bounds, or all have plus and minus the first one's upper bound."""
    action_units: Annotated[Literal["unit", "env"], Fault("env")] = "unit"
    """Whether the critics' input and TD3's noises are on a scale from -1 to 1, or on the environment's."""

    actor_network: Part | None = choice({}, None)
    """Your own `(observation_shape, action_size) -> keras.Model`: TD3's actions, or SAC's means and log deviations."""
    critic_network: Part | None = choice({}, None)
    """Your own `(observation_shape, action_size) -> keras.Model`, from `[observation, action]` to a value."""
    hidden_units: tuple[Width, ...] = (256, 256)
    """The widths of the ReLU layers of the actor and of each critic."""
    polyak: Fraction = 0.995
    """The share of its own weights that a target keeps when it moves."""
    optimizer: Part = choice({"adam": Adam, "keras_optimizer": keras_optimizer}, "adam")
    """The actor has one of these, and the two critics share another."""
    actor_learning_rate: Positive = 1e-3
    """The actor's learning rate, and that of SAC's temperature."""
    critic_learning_rate: Positive = 1e-3
    """The critics' learning rate."""


@dataclass(frozen=True, kw_only=True)
class SACSettings(SpinningUpSettings):
    alpha: Positive = 0.2
    """The temperature, which weighs the policy's entropy against reward; its first value if it is learnt."""
    target_entropy: float | Literal["auto"] | None = "auto"
    """The entropy that the temperature is learnt to keep: 'auto' is minus the action's size; None fixes `alpha`."""


@dataclass(frozen=True, kw_only=True)
class TD3Settings(SpinningUpSettings):
    act_noise: NonNegative = 0.1
    """The deviation of the exploration noise."""
    target_noise: NonNegative = 0.2
    """The deviation of the noise on the target's action."""
    noise_clip: NonNegative = 0.5
    """The limit of that noise."""
    policy_delay: PositiveCount = 2
    """The critics' updates for each of the actor's."""
    delay_counts: Annotated[Literal["run", "burst"], Fault("burst")] = "run"
    """Whether those updates are counted through the run, or afresh in each burst."""
