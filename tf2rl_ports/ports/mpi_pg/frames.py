"""The origin's Atari pipeline: gym's old `-v0` emulator, and each screen shrunk on its own."""

from typing import Annotated, Literal

import cv2
import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.atari import emulator
from tf2rl_ports.envs.stages import Conversion, FrameStack
from tf2rl_ports.quantities import Fault, Fraction, PositiveCount, Width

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
    env = emulator(
        game, frameskip=drawn if frameskip_spread else frameskip, sticky_actions=sticky_actions, max_frames=0
    )
    weights = (0.114, 0.587, 0.299) if grey_as == "bgr" else (0.299, 0.587, 0.114)
    conversion = Conversion(lambda grey: cv2.resize(grey, size[::-1]), weights)
    return FrameStack(
        env, lambda screen: small_grey_frame(screen, size, grey_as), stacked_frames, conversion=conversion
    )
