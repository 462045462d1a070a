"""The origin's `render`: the workers' screens while they train, side by side in one window."""

import math
import os
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from tf2rl_ports.errors import import_extra, logger
from tf2rl_ports.policy.video import picture_of

_TILE_PIXELS = 240


def require_window() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    return import_extra("pygame", "video", "The setting render")


class Window:
    """Use it from the main thread. With no environments, no display, or once closed, it does nothing."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self._envs, self._screen = envs, None
        if not envs:
            return
        self._pygame = pygame = require_window()
        self._columns = math.ceil(math.sqrt(len(envs)))
        size = (self._columns * _TILE_PIXELS, math.ceil(len(envs) / self._columns) * _TILE_PIXELS)
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
                raise pygame.error("there is no display")
            self._screen = pygame.display.set_mode(size)
        except pygame.error as error:
            logger.warning("Training without the window of `render`: %s. eval_video films instead.", error)

    def draw(self) -> None:
        if self._screen is None:
            return
        pygame = self._pygame
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()
            return
        for index, env in enumerate(self._envs):
            picture = pygame.surfarray.make_surface(picture_of(env).swapaxes(0, 1))
            zoom = _TILE_PIXELS / max(picture.get_size())
            row, column = divmod(index, self._columns)
            corner = column * _TILE_PIXELS, row * _TILE_PIXELS
            self._screen.blit(pygame.transform.scale_by(picture, zoom), corner)
        pygame.display.flip()

    def close(self) -> None:
        if self._screen is not None:
            self._screen = None
            self._pygame.display.quit()
