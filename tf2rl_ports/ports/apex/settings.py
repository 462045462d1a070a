"""Everything that binds as `apex.<name>`, from gin or from the origin's `config.json`. The names are the origin's."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import tensorflow as tf
from annotated_types import Ge, Le, Len
from pydantic import AfterValidator, BeforeValidator

from tf2rl_ports.config import EnvSettings, Part, choice, choices, free, used_only
from tf2rl_ports.config.parts import Options
from tf2rl_ports.config.statements import Binding
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.envs.names import canonical_name
from tf2rl_ports.envs.wrappers import WRAPPERS
from tf2rl_ports.errors import BadInput
from tf2rl_ports.loops.settings import ATARI_PIPELINES
from tf2rl_ports.ports.apex.stages import origins_atari
from tf2rl_ports.ports.apex.transitions import Resample, SendOnce
from tf2rl_ports.quantities import (
    MAX_WORKERS,
    BatchSize,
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
from tf2rl_ports.rl.optimizers import Optimizer, RMSProp
from tf2rl_ports.training.configure import listed
from tf2rl_ports.training.optimizer_parts import OPTIMIZERS

_MODEL_INPUT = [84, 84, 4]


def episodic_epsilon(index: int, num_actors: int, games: int, *, rate: NonNegative = 0.05) -> float:
    """The origin's: every actor explores less with each game that it finishes, with no floor.

    rate: Epsilon is 1 / (1 + rate * finished episodes).
    """
    return 1 / (1 + rate * games)


def fixed_epsilon(
    index: int, num_actors: int, games: int, *, base: Fraction = 0.4, spread: NonNegative = 7.0
) -> float:
    """The paper's: from `base` for the first actor down to `base^(1 + spread)` for the last.

    base: The first actor's epsilon.
    spread: The last actor's epsilon is base^(1 + spread).
    """
    return base ** (1 + spread * index / max(num_actors - 1, 1))


def centered_rmsprop(
    variables: Sequence[tf.Variable], *, decay: Decay = 0.95, epsilon: Positive = 1.5e-7
) -> Optimizer:
    """The paper's optimizer.

    decay: The decay of the mean gradient and the mean square.
    epsilon: What is added inside the root.
    """
    return RMSProp(variables, decay=decay, epsilon=epsilon, centered=True)


EXPLORATION: Options = {"episodic_epsilon": episodic_epsilon, "fixed_epsilon": fixed_epsilon}
SENDERS: Options = {"resample": Resample, "send_once": SendOnce}
PIPELINES: Options = {"origins_atari": origins_atari, **ATARI_PIPELINES}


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
    atari: Annotated[Part, Fault("origins_atari")] = choice(PIPELINES, "deepmind_atari")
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
    optimizer: Part = choice({**OPTIMIZERS, "centered_rmsprop": centered_rmsprop}, "adam")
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
        is_past_the_end = self.steps and self._least_updates(self.steps) > self.learning_frame
        if is_past_the_end and not self.end_learning_rate:
            raise BadInput(
                f"The learning rate reaches zero after {self.learning_frame:,} updates, before step "
                f"{self.steps:,}. A longer schedule is a new run: raise apex.learning_frame."
            )

    def unused(self) -> dict[str, str]:
        layers = ("conv_filters", "hidden_units", "head_units", "head")
        return (
            super().unused()
            | used_only(not all(self.plays_atari), "without images", "hidden_units")
            | used_only(not self.network, "to the built-in networks", *layers)
            | self.unused_without("num_eval_episodes")
        )

    def unused_for(self, images: bool) -> dict[str, str]:
        return used_only(images, "to images", "conv_filters")

    @property
    def clips_rewards(self) -> bool:
        rule = self.reward_clipping
        return rule == "abs_one" or (rule == "atari" and all(self.plays_atari))

    @property
    def updates_per_batch(self) -> float:
        """For each batch that is taken after the warm-up. Without a `replay_ratio`, this is the least."""
        return self.replay_ratio * self.trajectory / self.batch_size if self.replay_ratio else 1.0

    def _least_updates(self, agent_steps: int) -> float:
        batches = agent_steps / self.sender(self.trajectory, None).steps_per_batch
        return (batches - self.warmup_batches) * self.updates_per_batch


def read_origins_config(path: Path) -> list[Binding]:
    """The `apex` section of its `config.json`."""
    text = read_config_text(path)
    try:
        sections = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{path}, line {error.lineno}: {error.msg}. JSON takes double quotes, and no comments or "
            "trailing commas."
        ) from error
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{path}: a value is nested too deeply, or is too long.") from error
    section = sections.get("apex") if isinstance(sections, dict) else None
    if not isinstance(section, dict):
        raise BadInput(f'{path} has no "apex" section. It must look like {{"apex": {{"num_actors": 2}}}}')
    bindings = []
    for key, value in section.items():
        place = f"{path}, line {_line_of(key, text)}"
        if not key or isinstance(value, dict):
            raise BadInput(f"{place}: {key!r} must name a setting, and hold a number, a string or a list.")
        if key != "model_input":
            bindings.append(Binding("apex", key, value, place))
        elif value != _MODEL_INPUT and not _is_flat(value):
            raise BadInput(
                f"{place}: model_input must be {_MODEL_INPUT}, the shape of the origin's frames, or the length "
                "of a vector, such as [4]."
            )
    return bindings


def _is_flat(shape: object) -> bool:
    """The network takes the length from the environment."""
    return isinstance(shape, list) and len(shape) == 1 and type(shape[0]) is int and shape[0] > 0


def _line_of(key: str, text: str) -> int:
    """Other sections have the same keys, so the search begins at ours."""
    section = re.search(r'"apex"\s*:', text)
    start = section.start() if section else 0
    return text.count("\n", 0, max(text.find(json.dumps(key, ensure_ascii=False), start), start)) + 1
