"""The Atari pipelines: the origin's, and the papers'. Worker processes import this, so no TensorFlow."""

import functools
from typing import Annotated, Any

import cv2
import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.atari import emulator, old_frameskip
from tf2rl_ports.envs.catch import bilinear
from tf2rl_ports.envs.stages import Conversion, FrameStack, LifeEpisodes
from tf2rl_ports.quantities import Count, Fault, Fraction

Shape = tuple[int, int]

_EPISODE_STEPS = 100_000


def origin_frame(screen: np.ndarray, shape: Shape, contrast_stretch: bool) -> np.ndarray:
    """A uint8 frame from an RGB screen. SciPy's `imresize` stretched any image of floats to 0 and 255."""
    grey = 0.299 * screen[..., 0] + 0.587 * screen[..., 1] + 0.114 * screen[..., 2]
    darkest, brightest = (grey.min(), grey.max()) if contrast_stretch else (0, 255)
    scaled = (grey - darkest) * (255 / (brightest - darkest or 1))
    return bilinear((scaled + 0.5).astype(np.uint8), shape)


class FillStackByWaiting(gym.Wrapper):
    """Plays action 0 after a reset until every frame of the stack is a new one."""

    env: FrameStack

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.env.depth - 1):
            observation, _, _, _, info = self.env.step(0)
        return observation, info


def origin_atari(
    game: str, shape: Shape, depth: int, *, contrast_stretch: Annotated[bool, Fault(True)] = False
) -> gym.Env:
    """Gym's `Deterministic-v4`: only the last frame of a step, and the same start for every game.

    contrast_stretch: Whether each frame's darkest grey becomes 0 and its brightest 255, as in the origin.
    """
    env = emulator(game, frameskip=old_frameskip(game), sticky_actions=0.0, max_frames=0)
    frames = functools.partial(origin_frame, shape=shape, contrast_stretch=contrast_stretch)
    conversion = Conversion(lambda grey: bilinear(grey, shape), stretches=contrast_stretch)
    limited = gym.wrappers.TimeLimit(env, _EPISODE_STEPS)
    return FillStackByWaiting(FrameStack(limited, frames, depth, conversion=conversion))


def paper_atari(
    game: str,
    shape: Shape,
    depth: int,
    *,
    noop_max: Count = 30,
    sticky_actions: Fraction = 0.0,
    life_episodes: bool = False,
) -> gym.Env:
    """Plain luminance, the maximum of a step's last two frames, and random starts.

    noop_max: A game opens with from 1 to this many frames without an action.
    sticky_actions: The chance that the emulator repeats the previous action on a frame.
    life_episodes: Whether a lost life ends the agent's episode.
    """
    env = emulator(
        game,
        frameskip=4,
        sticky_actions=sticky_actions,
        max_frames=4 * _EPISODE_STEPS,
        max_pool=True,
        noop_max=noop_max,
        screen="grey",
    )
    conversion = Conversion(lambda grey: cv2.resize(grey, shape[::-1]), pools_grey=True)
    env = LifeEpisodes(env) if life_episodes else env
    return FrameStack(env, conversion.resize, depth, conversion=conversion)
