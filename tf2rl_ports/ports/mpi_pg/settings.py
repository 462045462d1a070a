"""Everything that binds as `mpi_pg.<name>`, and the origin's Atari pipeline on gym's old `-v0` emulator."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import cv2
import gymnasium as gym
import numpy as np

from tf2rl_ports.config import EnvName, EnvSettings, Part, choice, choices, free, used_only
from tf2rl_ports.envs.atari import emulator
from tf2rl_ports.envs.stages import Conversion, FrameStack, playfield_atari
from tf2rl_ports.envs.wrappers import WRAPPERS
from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import (
    BatchSize,
    Count,
    Decay,
    Fault,
    Fraction,
    Positive,
    PositiveCount,
    Width,
    WorkerCount,
)
from tf2rl_ports.training.optimizer_parts import keras_optimizer

ChannelOrder = Literal["bgr", "rgb"]


def small_grey_frame(screen: np.ndarray, size: tuple[int, int], grey_as: ChannelOrder) -> np.ndarray:
    """Resizes an RGB screen, then makes it grey. Reading it as "bgr" swaps the weights of red and blue."""
    small = cv2.resize(screen, size[::-1], interpolation=cv2.INTER_LINEAR)
    return cv2.cvtColor(small, cv2.COLOR_BGR2GRAY if grey_as == "bgr" else cv2.COLOR_RGB2GRAY)


def plain_atari(
    game: str,
    *,
    frameskip: PositiveCount = 3,
    frameskip_spread: Literal[0, 1] = 1,
    sticky_actions: Fraction = 0.25,
    size: tuple[Width, Width] = (84, 84),
    grey_as: Annotated[ChannelOrder, Fault("bgr")] = "rgb",
    stacked_frames: Annotated[Width, Fault(1)] = 4,
) -> gym.Env:
    """Each step lasts `frameskip` frames, give or take `frameskip_spread`. No no-ops, lives or clipping.

    frameskip: The frames for which an action lasts, on average.
    frameskip_spread: With 1, each step draws a length of one frame fewer, as many, or one more.
    sticky_actions: The chance that the emulator repeats the previous action on a frame.
    size: The grey frame's height and width.
    grey_as: The order in which the colours are weighted; the origin's takes red for blue.
    stacked_frames: The frames in one observation.
    """
    drawn = (max(frameskip - frameskip_spread, 1), frameskip + frameskip_spread + 1)
    frames = drawn if frameskip_spread else frameskip
    env = emulator(game, frameskip=frames, sticky_actions=sticky_actions, max_frames=0)
    weights = (0.114, 0.587, 0.299) if grey_as == "bgr" else (0.299, 0.587, 0.114)
    conversion = Conversion(lambda grey: cv2.resize(grey, size[::-1]), weights)
    to_frame = functools.partial(small_grey_frame, size=size, grey_as=grey_as)
    return FrameStack(env, to_frame, stacked_frames, conversion=conversion)


@dataclass(frozen=True, kw_only=True)
class MpiPgSettings(EnvSettings):
    flags: ClassVar[Mapping[str, str]] = {"env": "env_name", "workers": "workers"}

    # `mpiexec` leaves its ranks about a second after a signal, so every epoch longer than that is saved.
    checkpoint_seconds: Positive = free(1.0)
    """Seconds between checkpoints, which are written between epochs."""
    workers: WorkerCount = free(1, shapes_results=True)
    """The number of ranks. A launcher's own number overrides it."""

    env_name: EnvName = "CartPole-v1"
    """The environment."""
    atari: Part = choice({"plain_atari": plain_atari, "playfield_atari": playfield_atari}, "plain_atari")
    """How an Atari game is emulated and its screens are prepared."""
    wrappers: tuple[Part, ...] = choices(WRAPPERS)
    """Wrappers around the environment, innermost first."""
    max_steps: PositiveCount = 1000
    """An episode is cut off after this many steps, or sooner by the environment's own limit."""

    epochs: PositiveCount = 200
    """The run ends after this many epochs, of one update each."""
    episodes_per_epoch: WorkerCount = 16
    """The episodes of one update, which the ranks share out."""
    leftover_episodes: Annotated[Literal["drop", "play"], Fault("drop")] = "play"
    """Whether episodes that do not divide evenly among the ranks are dropped or played."""
    report_interval: PositiveCount = 5
    """Epochs between the lines of training.log."""
    eval_interval: PositiveCount | None = 50_000
    """Agent steps between evaluations, each after the epoch that passes the mark."""
    num_eval_episodes: Count = 10
    """The episodes of each evaluation, with sampled actions. One also closes the run."""

    network: Part | None = choice({}, None)
    """Your own network, which gives logits [B, A] and values [B, 1]."""
    hidden_units: Width = 64
    """The width of every layer of the dense network."""
    trunk_pool: Width = 1
    """The size of a max-pool after the first convolution; 1 means none."""
    head_units: Width | None = None
    """For images, the width of a dense layer in the place of each head's max-pool."""

    gamma: Fraction = 0.99
    """The discount per step."""
    gae_lambda: Fraction = 0.95
    """GAE's lambda: 0 gives one-step advantages, and 1 whole returns less the value."""
    timeout_is_terminal: Annotated[bool, Fault(True)] = False
    """Whether an episode that is cut off counts as ended, and so does not bootstrap."""
    value_target: Annotated[Literal["reward", "return", "lambda_return"], Fault("reward")] = "lambda_return"
    """What the value head learns: the step's reward, the return, or advantage plus value."""
    optimizer: Part | None = choice({"keras_optimizer": keras_optimizer}, None)
    """An optimizer of Keras's or your own, in the place of TF1's Adam."""
    adam_state: Annotated[Literal["shared", "separate"], Fault("shared")] = "separate"
    """Whether the policy's step and the value's share one optimizer, or have one each."""
    learning_rate: Positive = 1e-3
    """The rate of the policy's step."""
    value_learning_rate: Positive | None = None
    """The rate of the value's step; None means the policy's."""
    adam_beta1: Decay = 0.9
    """The decay of Adam's mean gradient."""
    adam_beta2: Decay = 0.999
    """The decay of Adam's mean squared gradient."""
    adam_epsilon: Positive = 1e-8
    """Adam's epsilon, in TF1's place for it."""
    chunk_size: BatchSize = 256
    """The most steps that the network takes at once. Gradients are summed over the chunks."""

    def __post_init__(self) -> None:
        if self.workers > self.episodes_per_epoch:
            raise BadInput(
                f"{self.workers} ranks cannot share {self.episodes_per_epoch} episodes an epoch. Use fewer "
                "ranks, or raise mpi_pg.episodes_per_epoch."
            )

    def unused(self) -> dict[str, str]:
        adam = ("adam_beta1", "adam_beta2", "adam_epsilon")
        layers = ("hidden_units", "trunk_pool", "head_units")
        return (
            super().unused()
            | used_only(not self.optimizer, "with optimizer = None", *adam)
            | used_only(not all(self.plays_atari), "without images", "hidden_units")
            | used_only(not self.network, "to the built-in networks", *layers)
            | self.unused_without("num_eval_episodes")
        )

    def unused_for(self, images: bool) -> dict[str, str]:
        return used_only(images, "to images", "trunk_pool", "head_units")

    def envs_of(self, rank: int) -> range:
        """The episodes of each epoch that a rank plays. The origin drops what does not divide evenly."""
        leftover = self.episodes_per_epoch % self.workers if self.leftover_episodes == "drop" else 0
        return range(rank, self.episodes_per_epoch - leftover, self.workers)
