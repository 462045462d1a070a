"""The origin's Atari pipeline, and the wrappers by which one network plays several games."""

from typing import Annotated, Any, Literal, SupportsFloat

import cv2
import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.atari import emulator, old_frameskip
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.envs.stages import Conversion, FireOnReset, FrameStack, has_fire
from tf2rl_ports.quantities import Count, Fault, Width

TERMINAL = "apex_terminal"
"""The key of `info` by which a stage overrules `terminated` in what is stored."""
_OLD_STEP_LIMIT = 100_000


def origins_atari(
    game: str,
    *,
    max_over_steps: Annotated[Width, Fault(2)] = 1,
    stacked_frames: Width = 4,
    padding: Literal["zeros", "repeat"] = "repeat",
    life_change_reward: Annotated[float | None, Fault(-1.0)] = None,
    initial_lives: Annotated[Count | None, Fault(5)] = None,
    game_over_is_terminal: Annotated[bool, Fault(False)] = True,
) -> gym.Env:
    """gym's retired `Deterministic-v4`, inside the origin's wrappers and its bookkeeping of lives.

    max_over_steps: Each frame is the maximum of the screens of this many steps.
    stacked_frames: The frames in one observation.
    padding: What fills the stack at a game's start: black frames, or the first one.
    life_change_reward: Replaces the reward when the lives change, which also ends the return; None for neither.
    initial_lives: The lives that a game is taken to start with; None asks the game.
    game_over_is_terminal: Whether a game's end ends the return even if the lives do not change.
    """
    skip = old_frameskip(game)
    env = emulator(game, frameskip=skip, sticky_actions=0.0, max_frames=_OLD_STEP_LIMIT * skip)
    if max_over_steps > 1:  # The screens lie a whole step apart, so what moves shows twice.
        latest = gym.wrappers.FrameStackObservation(env, max_over_steps)
        env = gym.wrappers.TransformObservation(latest, np.maximum.reduce, env.observation_space)
    conversion = Conversion(_playing_field, truncates=True, pooled_steps=max_over_steps)
    env = FireOnReset(env) if has_fire(env) else env
    env = FrameStack(env, cropped_frame, stacked_frames, padding, conversion)
    if life_change_reward is None:
        return env
    return LifePenalty(env, life_change_reward, initial_lives, game_over_is_terminal)


def cropped_frame(screen: np.ndarray) -> np.ndarray:
    """Grey and shrunk in float32, then cropped to the playing field and truncated."""
    red, green, blue = (channel.astype(np.float32) for channel in cv2.split(screen))
    grey = red * 0.299 + green * 0.587 + blue * 0.114
    return _playing_field(grey).astype(np.uint8)


def _playing_field(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, (84, 110), interpolation=cv2.INTER_AREA)[18:102]


class LifePenalty(gym.Wrapper):
    """Any change of lives, a gain too, replaces the reward and ends the return, but not the episode.

    `info[TERMINAL]` tells the actor so. With `initial_lives`, a game that has another number of lives
    opens with a false change.
    """

    def __init__(
        self, env: gym.Env, reward: float, initial_lives: int | None, game_over_is_terminal: bool
    ) -> None:
        super().__init__(env)
        self._reward, self._initial_lives = reward, initial_lives
        self._game_over_is_terminal = game_over_is_terminal
        self._lives = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"] if self._initial_lives is None else self._initial_lives
        return observation, info

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        changed, self._lives = info["lives"] != self._lives, info["lives"]
        info = {**info, TERMINAL: changed or (terminated and self._game_over_is_terminal)}
        return observation, self._reward if changed else reward, terminated, truncated, info


class ShowPreviousAction(gym.Wrapper):
    """For evaluation: makes one dict of the two inputs that the origin's network takes."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._spaces = Spaces.of(env)
        self.observation_space = self._spaces.with_previous_action().observation

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return {"observation": observation, "previous_action": 0}, info

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        shown = {"observation": observation, "previous_action": action - self._spaces.action_scaling[0]}
        return shown, reward, terminated, truncated, info
