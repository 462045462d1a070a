"""An Atari pipeline for learning soon on a CPU: only the playing field, small, and bright against black."""

import cv2
import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.atari import emulator
from tf2rl_ports.envs.stages import Conversion, FrameStack, RallyEpisodes
from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import Count, Fraction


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
    """The last of each step's four frames. At 44 pixels a side, the usual strides reach every edge.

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
    stretched = np.interp(np.arange(256), levels, (0, 255)).round().astype(np.uint8)
    conversion = Conversion(
        lambda grey: cv2.resize(grey[top:bottom], shape[::-1], interpolation=cv2.INTER_AREA), levels=levels
    )
    return FrameStack(
        env, lambda grey: cv2.LUT(conversion.resize(grey), stretched), depth, conversion=conversion
    )
