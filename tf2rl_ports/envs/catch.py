"""Catch, by the rules of jostosh/deeprl@0e31bd5: move a paddle under a falling ball."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from tf2rl_ports.envs.stages import FrameStack

SIDE = 21
START_ROW, PADDLE_ROW = 4, 16
REACH = 2
"""Cells of the paddle on either side of its centre, and cells that it moves in a step."""
LEFT, RIGHT, STAY = range(3)
_PICTURE_ZOOM = 12


class Board(gym.Env):
    """Shows the 21x21 cells as 0 or 255. An episode's 11th and last step pays 1 for a catch."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._paddle = int(self.np_random.integers(REACH, SIDE - REACH))
        self._speed = int(self.np_random.integers(-2, 3))
        self._column, self._row = int(self.np_random.integers(0, SIDE)), START_ROW
        return self.step(STAY)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        edge = SIDE - 1
        if action == LEFT and self._paddle >= 2 * REACH:
            self._paddle -= REACH
        elif action == RIGHT and self._paddle <= edge - 2 * REACH:
            self._paddle += REACH
        self._column += self._speed
        self._row += 1
        if not 0 <= self._column <= edge:
            self._column = -self._column if self._column < 0 else 2 * edge - self._column
            self._speed = -self._speed
        landed = self._row >= PADDLE_ROW
        caught = landed and abs(self._column - self._paddle) <= REACH
        return self._cells(), float(caught), landed, False, {}

    def render(self) -> Any:
        return picture(self._cells())

    def _cells(self) -> np.ndarray:
        cells = np.zeros((SIDE, SIDE), np.uint8)
        if self._row < PADDLE_ROW:
            cells[self._row, self._column] = 255
        cells[PADDLE_ROW, self._paddle - REACH : self._paddle + REACH + 1] = 255
        return cells


def picture(cells: np.ndarray) -> np.ndarray:
    return cells.repeat(_PICTURE_ZOOM, 0).repeat(_PICTURE_ZOOM, 1)[..., None].repeat(3, 2)


def bilinear(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Pillow's bilinear resize to (height, width). It antialiases, so OpenCV's gives other pixels."""
    return np.asarray(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR))


def catch(
    *,
    frame_shape: tuple[int, int] = (84, 84),
    stacked_frames: int = 4,
    stale_frames: bool = False,
    render_mode: str | None = None,
) -> gym.Env:
    """The last boards, enlarged and stacked. With `stale_frames`, an episode opens on the one before's."""
    padding: Any = "stale" if stale_frames else "repeat"
    return FrameStack(Board(render_mode), lambda cells: bilinear(cells, frame_shape), stacked_frames, padding)
