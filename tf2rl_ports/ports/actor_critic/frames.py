"""The Atari pipelines: the origin's, and the papers'. Worker processes import this, so no TensorFlow."""

from typing import Annotated, Any

import cv2
import gymnasium as gym
import numpy as np
from ale_py import ALEInterface

from tf2rl_ports.envs.atari import emulator, old_frameskip
from tf2rl_ports.envs.catch import bilinear
from tf2rl_ports.envs.stages import Conversion, FrameStack, LifeEpisodes
from tf2rl_ports.quantities import Count, Fault, Fraction

Shape = tuple[int, int]

_EPISODE_STEPS = 100_000
_UNSEEN = 255


def luminance(rgb: np.ndarray) -> np.ndarray:
    return 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]


def to_bytes(grey: np.ndarray, darkest: float, brightest: float) -> np.ndarray:
    """Maps the two extremes to 0 and 255, as SciPy's `imresize` did to any image of floats."""
    scaled = (grey - darkest) * (255 / (brightest - darkest or 1))
    return np.floor(scaled.clip(0, 255) + 0.5).astype(np.uint8)


def origin_frame(screen: np.ndarray, shape: Shape, contrast_stretch: bool) -> np.ndarray:
    """A uint8 frame from an RGB screen."""
    grey = luminance(screen)
    return bilinear(to_bytes(grey, *((grey.min(), grey.max()) if contrast_stretch else (0, 255))), shape)


class PaletteFrames:
    """`origin_frame` of the emulator's screen, with the arithmetic done once per colour and not per pixel.

    The emulator does not tell its palette, so each colour is learnt from the first screen that shows it.
    """

    def __init__(self, ale: ALEInterface, shape: Shape, contrast_stretch: bool) -> None:
        self._ale, self._shape, self._contrast_stretch = ale, shape, contrast_stretch
        self._greys = np.full(256, np.inf)
        self._ranks = np.full(256, _UNSEEN, np.uint8)
        """Each colour's place among the seen ones, from dark to bright."""
        self._tables: dict[tuple[float, float], np.ndarray] = {}

    def __call__(self, colours: np.ndarray) -> np.ndarray:
        ranks = cv2.LUT(colours, self._ranks)
        darkest, brightest = cv2.minMaxLoc(ranks)[:2]
        if brightest == _UNSEEN:
            return origin_frame(self._learn_colours(), self._shape, self._contrast_stretch)
        if (darkest, brightest) not in self._tables:
            greys = np.sort(self._greys)
            extremes = greys[[int(darkest), int(brightest)]] if self._contrast_stretch else (0, 255)
            self._tables[darkest, brightest] = to_bytes(greys, *extremes)
        return bilinear(cv2.LUT(ranks, self._tables[darkest, brightest]), self._shape)

    def _learn_colours(self) -> np.ndarray:
        screen = self._ale.getScreenRGB()
        self._greys[self._ale.getScreen()] = luminance(screen)
        ranks = np.searchsorted(np.sort(self._greys), self._greys)
        self._ranks = np.where(np.isfinite(self._greys), ranks, _UNSEEN).astype(np.uint8)
        self._tables.clear()
        return screen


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
    env = emulator(game, frameskip=old_frameskip(game), sticky_actions=0.0, max_frames=0, screen="palette")
    frames = PaletteFrames(env.get_wrapper_attr("ale"), shape, contrast_stretch)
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
    return FrameStack(
        LifeEpisodes(env) if life_episodes else env, conversion.resize, depth, conversion=conversion
    )
