"""The stages of Atari pipelines that several ports share, and two pipelines made of them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat

import cv2
import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from tf2rl_ports.envs.atari import emulator
from tf2rl_ports.envs.normalizers import RewardsToNormalize
from tf2rl_ports.envs.reading import ReadObservation
from tf2rl_ports.envs.score import Scored
from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import Count, Fraction, PositiveCount, Width
from tf2rl_ports.state import State

# Frames are too small to gain from OpenCV's threads, which would compete with the learner's.
cv2.setNumThreads(0)

_LEAVE_FRAMES = (Scored, RewardsToNormalize, TimeLimit, OrderEnforcing, gym.RewardWrapper)


class LifeEpisodes(gym.Wrapper):
    """Ends an episode at each lost life. The game itself restarts only when it is over, or on a new seed."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._lives = 0
        self._game_goes_on = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        restart = seed is not None or not self._game_goes_on
        if not restart:
            screen, _, terminated, truncated, info = self.env.step(0)
            restart = terminated or truncated
        if restart:
            screen, info = self.env.reset(seed=seed, options=options)
        self._lives, self._game_goes_on = info["lives"], False
        return screen, info

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        screen, reward, terminated, truncated, info = self.env.step(action)
        ends = self._ends(reward, info)
        self._lives, self._game_goes_on = info["lives"], ends and not (terminated or truncated)
        return screen, reward, terminated or ends, truncated, info

    def _ends(self, reward: SupportsFloat, info: dict) -> bool:
        return bool(0 < info["lives"] < self._lives)


class RallyEpisodes(LifeEpisodes):
    """Ends an episode at each reward, as a point ends a rally of Pong."""

    def _ends(self, reward: SupportsFloat, info: dict) -> bool:
        return reward != 0


class FireOnReset(gym.Wrapper):
    """Plays action 1 (FIRE) and action 2 after each reset. Their rewards do not reach the agent."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.env.reset(seed=seed, options=options)
        for action in (1, 2):
            screen, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                self.env.reset()
        return screen, info


def has_fire(env: gym.Env) -> bool:
    meanings = env.get_wrapper_attr("get_action_meanings")()
    return len(meanings) > 2 and meanings[1] == "FIRE"


@dataclass(frozen=True)
class Conversion:
    """What a `FrameStack`'s `to_frame` does to an RGB screen, to within rounding, so that an export can do the same."""

    resize: Callable[[np.ndarray], np.ndarray]
    """Of a grey float32 image. It must weigh rows and columns apart, as bilinear and area resizing do."""
    grey_weights: tuple[float, float, float] = (0.299, 0.587, 0.114)
    stretches: bool = False
    """Whether the darkest pixel becomes 0, and the brightest 255."""
    truncates: bool = False
    """Whether numbers stay floats to the end, and are then rounded down."""
    pools_grey: bool = False
    """Whether screens are made grey before their maximum is taken."""
    pooled_steps: int = 1
    """The maximum is over this many screens that lie a step apart."""
    levels: tuple[int, int] = (0, 255)
    """The greys of the resized frame that become black and white."""


class FrameStack(gym.Wrapper):
    """Turns each screen into a grey uint8 frame, and shows the last `depth` as channels, oldest first.

    A reset fills the older channels by `padding`: with the first frame, with zeros, or not at all ("stale").
    """

    def __init__(
        self,
        env: gym.Env,
        to_frame: Callable[[np.ndarray], np.ndarray],
        depth: int,
        padding: Literal["repeat", "zeros", "stale"] = "repeat",
        conversion: Conversion | None = None,
    ) -> None:
        super().__init__(env)
        self.depth, self.padding, self._to_frame = depth, padding, to_frame
        self.conversion = conversion
        self._frames: list[np.ndarray] = []
        frame = to_frame(np.zeros(env.observation_space.shape or (), env.observation_space.dtype))
        self.observation_space = gym.spaces.Box(0, 255, (*frame.shape, depth), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        screen, info = self.env.reset(seed=seed, options=options)
        frame = self._to_frame(screen)
        if self.padding != "stale" or not self._frames:
            self._frames = [np.zeros_like(frame) if self.padding == "zeros" else frame] * self.depth
        return self._push(frame), info

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        screen, reward, terminated, truncated, info = self.env.step(action)
        return self._push(self._to_frame(screen)), reward, terminated, truncated, info

    def carried_state(self) -> State:
        return {"frames": list(self._frames) if self.padding == "stale" else []}

    def restore_carried_state(self, state: State) -> None:
        self._frames = list(state["frames"])

    def _push(self, frame: np.ndarray) -> np.ndarray:
        self._frames = [*self._frames[1:], frame]
        return cv2.merge(self._frames).reshape(*frame.shape, self.depth)


def stack_depth(env: gym.Env) -> int:
    """How many frames each observation stacks, if a replay can rebuild it from single frames; else 0."""
    while isinstance(env, _LEAVE_FRAMES) or (isinstance(env, ReadObservation) and not env.reading.packs):
        env = env.env
    return env.depth if isinstance(env, FrameStack) and env.padding == "repeat" else 0


def grey_area_frame(screen: np.ndarray, size: int = 84) -> np.ndarray:
    """OpenCV's grey of an RGB screen, shrunk to a square by area averaging."""
    return cv2.resize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), (size, size), interpolation=cv2.INTER_AREA)


def deepmind_atari(
    game: str,
    *,
    noop_max: Count = 30,
    frameskip: PositiveCount = 4,
    sticky_actions: Fraction = 0.0,
    max_frames: Count | None = None,
    life_episodes: bool = True,
    fire_on_reset: bool = True,
    sign_rewards: bool = True,
    frame_size: Width = 84,
    stacked_frames: Width = 4,
    padding: Literal["repeat", "zeros"] = "repeat",
) -> gym.Env:
    """The pipeline of Mnih et al. 2015, as OpenAI Baselines arranged it. `max_frames` defaults to gym's.

    noop_max: A game opens with from 1 to this many frames without an action.
    frameskip: The frames for which an action lasts; the observation is the maximum of the last two.
    sticky_actions: The chance that the emulator repeats the previous action on a frame.
    max_frames: Cuts a game off; None is 400,000 frames, or 300,000 for Space Invaders.
    life_episodes: Whether a lost life ends the agent's episode.
    fire_on_reset: Whether FIRE is pressed after a reset.
    sign_rewards: Whether the agent learns from the reward's sign alone.
    frame_size: The side of the grey frame, in pixels.
    stacked_frames: The frames in one observation.
    padding: What an episode's first stack has for older frames: its first frame again, or zeros.
    """
    if max_frames is None:
        max_frames = 300_000 if game == "SpaceInvaders" else 400_000
    env = emulator(
        game,
        frameskip=frameskip,
        sticky_actions=sticky_actions,
        max_frames=max_frames,
        max_pool=frameskip > 1,
        noop_max=noop_max,
    )
    if life_episodes:
        env = LifeEpisodes(env)
    if fire_on_reset and has_fire(env):
        env = FireOnReset(env)
    if sign_rewards:
        env = gym.wrappers.TransformReward(env, lambda reward: float(np.sign(float(reward))))
    conversion = Conversion(lambda grey: cv2.resize(grey, (frame_size,) * 2, interpolation=cv2.INTER_AREA))
    to_frame = functools.partial(grey_area_frame, size=frame_size)
    return FrameStack(env, to_frame, stacked_frames, padding, conversion)


def playfield_atari(
    game: str,
    shape: tuple[int, int] = (44, 44),
    depth: int = 4,
    *,
    rows: tuple[Count, Count] = (34, 194),
    levels: tuple[Count, Count] = (0, 255),
    noop_max: Count = 30,
    sticky_actions: Fraction = 0.0,
    rally_episodes: bool = False,
) -> gym.Env:
    """For learning soon on a CPU: only the playing field, small, and bright against black.

    It shows the last of each step's four frames. At 44 pixels a side, the usual strides reach every edge.

    rows: The first row of the screen that is kept, and the one after the last.
    levels: The greys that become black and white. Pong's background is 87.
    noop_max: A game opens with from 1 to this many frames without an action.
    sticky_actions: The chance that the emulator repeats the previous action on a frame.
    rally_episodes: Whether each reward ends the agent's episode. Scores are still those of whole games.
    """
    (top, bottom), (black, white) = rows, levels
    if not black < white <= 255:
        raise BadInput(f"playfield_atari.levels must be two rising greys up to 255, not {list(levels)}.")
    env = emulator(
        game, frameskip=4, sticky_actions=sticky_actions, max_frames=108_000, noop_max=noop_max, screen="grey"
    )
    height = env.get_wrapper_attr("ale").getScreenDims()[0]
    if not top < bottom <= height:
        raise BadInput(f"playfield_atari.rows must be two rising rows up to {height}, not {list(rows)}.")
    env = RallyEpisodes(env) if rally_episodes else env
    table = np.interp(np.arange(256), levels, (0, 255)).round().astype(np.uint8)
    shrink = functools.partial(cv2.resize, dsize=shape[::-1], interpolation=cv2.INTER_AREA)
    conversion = Conversion(lambda grey: shrink(grey[top:bottom]), levels=levels)
    return FrameStack(env, lambda grey: cv2.LUT(conversion.resize(grey), table), depth, "repeat", conversion)
