"""Everything that binds as `apex.<name>`. The names are the origin's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Le, Len
from pydantic import AfterValidator, BeforeValidator

from tf2rl_ports.config import EnvSettings, Part, choice, choices, free, used_only
from tf2rl_ports.envs.names import canonical_name
from tf2rl_ports.envs.stages import deepmind_atari, playfield_atari
from tf2rl_ports.envs.wrappers import WRAPPERS
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.apex.parts import EXPLORATION, OPTIMIZERS
from tf2rl_ports.ports.apex.stages import origins_atari
from tf2rl_ports.ports.apex.transitions import SENDERS
from tf2rl_ports.quantities import (
    MAX_WORKERS,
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
from tf2rl_ports.training.configure import listed


def _canonical_names(names: tuple[str, ...]) -> tuple[str, ...]:
    # Each name once, since a retired one brings a notice.
    canonical = {name: canonical_name(name) for name in dict.fromkeys(names)}
    return tuple(canonical[name] for name in names)


# One value for all actors, or a list that they take in turn.
_Games = Annotated[
    tuple[str, ...], Len(1, MAX_WORKERS), BeforeValidator(listed), AfterValidator(_canonical_names)
]
_ActionCounts = Annotated[tuple[Width, ...], Len(1, MAX_WORKERS), BeforeValidator(listed)]


@dataclass(frozen=True, kw_only=True)
class ApexSettings(EnvSettings):
    flags: ClassVar[Mapping[str, str]] = {"env": "env", "workers": "num_actors"}
    aliases: ClassVar[Mapping[str, str | None]] = {
        "env_name": "env",
        "model_output": "num_actions",
        "optimization_method": None,
    }

    env: _Games = ("CartPole-v1",)
    """The environment, or a list of them that the actors take in turn."""
    num_actions: Width | None = None
    """The network's outputs; None means the most actions that any of the games has."""
    available_action: _ActionCounts | None = None
    """Each actor's modulus for the network's actions; None means its game's count."""
    atari: Annotated[Part, Fault("origins_atari")] = choice(
        {
            "origins_atari": origins_atari,
            "deepmind_atari": deepmind_atari,
            "playfield_atari": playfield_atari,
        },
        "deepmind_atari",
    )
    """How an Atari game is emulated and its screens are prepared."""
    wrappers: tuple[Part, ...] = choices(WRAPPERS)
    """Wrappers around the environment, innermost first."""
    max_episode_steps: PositiveCount | None = None
    """An episode is cut off after this many steps."""
    total_steps: PositiveCount = 100_000
    """The run ends after this many steps of all actors together."""

    num_actors: WorkerCount = free(2, shapes_results=True)
    """The number of actors."""
    envs_per_actor: WorkerCount = free(1, shapes_results=True)
    """The environments that each actor plays side by side. Each explores as an actor of its own would."""
    exploration: Annotated[Part, Fault("episodic_epsilon")] = choice(EXPLORATION, "fixed_epsilon")
    """Gives epsilon from an actor's index, the number of actors, and its finished episodes."""
    sender: Annotated[Part, Fault("resample")] = choice(SENDERS, "send_once")
    """Whether an actor sends each transition once, or resamples a ring after every step."""
    trajectory: Width = 50
    """The transitions in each batch that an actor sends."""
    weights_period: PositiveCount | None = None
    """An environment's steps between its actor's copies of the weights; None means trajectory."""
    n_step: Width = 3
    """How many steps of rewards a target sums before it bootstraps."""
    discount_factor: Fraction = 0.99
    """The discount per step."""
    reward_clipping: Annotated[
        str | None, Fault("abs_one", lambda settings: not all(settings.plays_atari))
    ] = "atari"
    """'abs_one' clips each reward to [-1, 1], and 'atari' does so on Atari. Any other value leaves it alone."""
    priorities_from: Literal["learner", "actors"] = "actors"
    """Who computes the first priorities. Actors use the values that they acted on."""

    queue_size: Width = 32
    """Actors wait while this many batches are waiting for the learner."""
    replay_capacity: PositiveCount = 100_000
    """The replay holds this many transitions."""
    warmup_batches: Count = 20
    """This many batches are stored before the one that starts the updates."""
    replay_ratio: Positive | None = 8.0
    """Transitions sampled for each one received; with None the learner updates freely."""
    prefetch_batches: Annotated[int, Ge(0), Le(16)] = free(0, shapes_results=True)
    """Batches that are unpacked while the learner updates. Each is drawn so many updates early."""
    alpha: Fraction = 0.6
    """A priority is (abs(error) + priority_epsilon) to this power."""
    priority_epsilon: Positive = 0.001
    """This is added to each error, so that every transition can be sampled."""
    beta_start: Fraction = 0.4
    """The first exponent of the importance weights."""
    beta_increment: Annotated[Fraction, Fault(0.001)] = 0.0
    """That exponent's rise with each sample, up to 1."""

    network: Part | None = choice({}, None)
    """Your own network. With previous_action_units, its second input is that action, one-hot."""
    conv_filters: tuple[Width, Width, Width] = (32, 64, 64)
    """The filters of the three convolutions, for images."""
    hidden_units: tuple[Width, ...] = (64, 64)
    """The widths of the dense torso, for other observations."""
    previous_action_units: tuple[Width, ...] | None = None
    """The widths of the layers on the previous action; None removes that input."""
    head_units: tuple[Width, ...] = (64,)
    """The widths of the hidden layers of each of the two heads."""
    head: Annotated[Literal["offset", "dueling"], Fault("offset")] = "dueling"
    """Whether Q is one head less a free scalar, as in the origin, or dueling."""

    batch_size: BatchSize = 32
    """The transitions in each update."""
    target_period: PositiveCount = 100
    """Updates between copies into the target network."""
    gradient_clip_norm: Positive = 40.0
    """The limit on the gradients' global norm."""
    optimizer: Part = choice(OPTIMIZERS, "adam")
    """One of TF1's rules, or any optimizer of Keras's."""
    start_learning_rate: Positive = 5e-4
    """The learning rate at the first update."""
    end_learning_rate: NonNegative = 0.0
    """The learning rate from update learning_frame on."""
    learning_frame: PositiveCount = 10**14
    """The rate changes linearly over this many updates, not frames."""

    eval_interval: PositiveCount | None = 20_000
    """Agent steps between evaluations."""
    num_eval_episodes: Count = 10
    """The episodes of each environment in an evaluation. One also closes the run."""
    eval_epsilon: Fraction = 0.0
    """The chance of a random action in evaluation."""

    server_ip: str = free("localhost")
    """The learner's host, if --learner is not given. Ignored when one command starts everything."""
    server_port: Annotated[int, Ge(1), Le(65535)] = free(8000)
    """The learner's port, if --learner is not given."""
    join_seconds: Positive = free(120.0)
    """How long the learner and the actors wait for each other to appear."""
    lost_seconds: Positive = free(40.0)
    """How long each side waits for the other to answer."""

    def __post_init__(self) -> None:
        self.sender(self.trajectory, None)
        if (
            self.steps
            and not self.end_learning_rate
            and self._least_updates(self.steps) > self.learning_frame
        ):
            raise BadInput(
                f"The learning rate reaches zero after {self.learning_frame:,} updates, before step "
                f"{self.steps:,}. A longer schedule is a new run: raise apex.learning_frame."
            )

    def unused(self) -> dict[str, str]:
        layers = ("conv_filters", "hidden_units", "head_units", "head")
        evaluates = self.num_eval_episodes or self.stop_at_return is not None
        return (
            super().unused()
            | used_only(not all(self.plays_atari), "without images", "hidden_units")
            | used_only(not self.network, "to the built-in networks", *layers)
            | used_only(evaluates, "with num_eval_episodes above 0", "eval_interval")
        )

    def unused_for(self, images: bool) -> dict[str, str]:
        return used_only(images, "to images", "conv_filters")

    @property
    def clips_rewards(self) -> bool:
        return self.reward_clipping == "abs_one" or (
            self.reward_clipping == "atari" and all(self.plays_atari)
        )

    @property
    def updates_per_batch(self) -> float:
        """For each batch that is taken after the warm-up. Without a `replay_ratio`, this is the least."""
        return self.replay_ratio * self.trajectory / self.batch_size if self.replay_ratio else 1.0

    def _least_updates(self, agent_steps: int) -> float:
        batches = agent_steps / self.sender(self.trajectory, None).steps_per_batch
        return (batches - self.warmup_batches) * self.updates_per_batch
