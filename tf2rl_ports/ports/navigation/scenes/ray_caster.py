"""First-person views of a floor plan: one ray per column of pixels. Lengths are in metres."""

import colorsys

import cv2
import numpy as np

from tf2rl_ports.ports.navigation.scenes.graph import CELL_METRES, HEADINGS

VIEW_HEIGHT, VIEW_WIDTH = 300, 400
_FOCAL_PIXELS = 200  # 90 degrees from side to side
_HORIZON_ROW = 125
_EYE_HEIGHT, _WALL_HEIGHT = 0.95, 2.0
_WALL_GAP = 0.65  # from the middle of an outer cell
_BOX_HALF_SIDE = 0.22
_TEXELS = 128  # per metre
_CEILING = (238, 236, 230)

# How far a column's ray goes to the right, and a row's ray down, per metre ahead. Neither is ever zero.
_RIGHTWARD = ((np.arange(VIEW_WIDTH) + 0.5 - VIEW_WIDTH / 2) / _FOCAL_PIXELS).astype(np.float32)
_DOWNWARD = ((np.arange(VIEW_HEIGHT)[:, None] + 0.5 - _HORIZON_ROW) / _FOCAL_PIXELS).astype(np.float32)


class RayCaster:
    """A room with four walls of different colours, hung with pictures, and a box on each blocked cell."""

    def __init__(self, free: np.ndarray, rng: np.random.Generator) -> None:
        self._size = ((np.array(free.shape) - 1) * CELL_METRES + 2 * _WALL_GAP).astype(np.float32)
        self._boxes = (np.argwhere(~free) * CELL_METRES + _WALL_GAP).astype(np.float32)
        self._box_heights = rng.uniform(0.45, 0.75, len(self._boxes))
        self._box_colours = np.array([_colour(rng.random(), 0.6, 0.85) for _ in self._boxes])
        first_hue = rng.random()
        self._walls = np.hstack([_paint_wall(self._size.max(), first_hue + i / 4, rng) for i in range(4)])
        self._floor = _paint_floor(self._size, rng)

    def view(self, cell: np.ndarray, heading: int) -> np.ndarray:
        """[300, 400, 3] uint8."""
        eye = (cell * CELL_METRES + _WALL_GAP).astype(np.float32)
        rays = (HEADINGS[heading] + _RIGHTWARD[:, None] * HEADINGS[(heading + 1) % 4]).astype(np.float32)
        image = np.empty((VIEW_HEIGHT, VIEW_WIDTH, 3), np.uint8)
        image[:_HORIZON_ROW] = _CEILING
        ahead = _EYE_HEIGHT / _DOWNWARD[_HORIZON_ROW:]
        image[_HORIZON_ROW:] = _sample(self._floor, eye[0] + ahead * rays[:, 0], eye[1] + ahead * rays[:, 1])
        self._draw_walls(image, eye, rays)
        for box in np.argsort(-np.abs(self._boxes - eye).sum(axis=1), kind="stable"):  # farthest first
            if (self._boxes[box] - eye) @ HEADINGS[heading] > _BOX_HALF_SIDE:
                self._draw_box(image, eye, rays, box)
        return image

    def _draw_walls(self, image: np.ndarray, eye: np.ndarray, rays: np.ndarray) -> None:
        columns = np.arange(VIEW_WIDTH)
        reach = (np.where(rays > 0, self._size, 0) - eye) / rays
        axis, ahead = reach.argmin(axis=1), reach.min(axis=1)
        wall = 2 * axis + (rays[columns, axis] > 0)
        along = eye[1 - axis] + ahead * rays[columns, 1 - axis] + wall * self._walls.shape[1] / 4 / _TEXELS
        below_ceiling = _WALL_HEIGHT - _EYE_HEIGHT + _DOWNWARD * ahead
        walls = _sample(self._walls, np.broadcast_to(along, below_ceiling.shape), below_ceiling)
        cv2.copyTo(walls, ((below_ceiling >= 0) & (below_ceiling < _WALL_HEIGHT)).view(np.uint8), image)

    def _draw_box(self, image: np.ndarray, eye: np.ndarray, rays: np.ndarray, box: int) -> None:
        faces = [(self._boxes[box] + side - eye) / rays for side in (-_BOX_HALF_SIDE, _BOX_HALF_SIDE)]
        entries = np.minimum(*faces)
        enter, leave = entries.max(axis=1), np.maximum(*faces).min(axis=1)
        hit = np.flatnonzero((enter > 0) & (enter < leave))
        if not len(hit):
            return
        span = slice(hit[0], hit[-1] + 1)
        lid = _EYE_HEIGHT - self._box_heights[box]
        near, far = _DOWNWARD * enter[span], _DOWNWARD * leave[span]  # how far each ray has dropped
        side = (near >= lid) & (near < _EYE_HEIGHT)
        faces_x = entries[span].argmax(axis=1) == 0
        for mask, light in ((near < lid) & (far >= lid), 1.0), (side & faces_x, 0.62), (side & ~faces_x, 0.8):
            image[:, span][mask] = self._box_colours[box] * light


def _sample(texture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    maps = [np.ascontiguousarray(metres * _TEXELS, np.float32) for metres in (x, y)]
    return cv2.remap(texture, maps[0], maps[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _texels(*metres: float) -> tuple[int, ...]:
    return tuple(round(length * _TEXELS) for length in metres)


def _paint_wall(length: float, hue: float, rng: np.random.Generator) -> np.ndarray:
    """Every cell faces a picture of its own, so that no two views are alike."""
    wall = np.full((*_texels(_WALL_HEIGHT, length), 3), _colour(hue, 0.3, 0.88), np.uint8)
    wall[round((_WALL_HEIGHT - 0.1) * _TEXELS) :] = _colour(hue, 0.35, 0.5)
    for middle in np.arange(_WALL_GAP, length - _WALL_GAP / 2, CELL_METRES):
        y = _WALL_HEIGHT - _EYE_HEIGHT + rng.uniform(-0.2, 0.1)
        half_width, half_height = rng.uniform(0.14, 0.21), rng.uniform(0.15, 0.3)
        corners = _texels(middle - half_width, y - half_height), _texels(middle + half_width, y + half_height)
        picture_hue = rng.random()
        cv2.rectangle(wall, *corners, _colour(picture_hue, rng.uniform(0.5, 0.9), rng.uniform(0.4, 1)), -1)
        cv2.rectangle(wall, *corners, (60, 45, 35), 2)
        sides = int(rng.choice([3, 4, 5, 24]))
        angles = rng.uniform(0, 2 * np.pi) + np.arange(sides) * 2 * np.pi / sides
        shape = np.array([_texels(middle + 0.11 * np.cos(a), y + 0.11 * np.sin(a)) for a in angles], np.int32)
        cv2.fillPoly(wall, [shape], _colour(picture_hue + rng.uniform(0.25, 0.75), 0.5, 1), cv2.LINE_AA)
    return wall


def _paint_floor(size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    x, z = (((np.arange(n) / _TEXELS - _WALL_GAP) / CELL_METRES + 2.5).astype(int) for n in _texels(*size))
    shade = rng.uniform(0.9, 1, (z[-1] + 1, x[-1] + 1))
    shade *= np.where(np.indices(shade.shape).sum(axis=0) % 2, 1, 0.85)
    tiles = (shade[..., None] * _colour(rng.uniform(0.05, 0.12), 0.35, 0.78)).astype(np.uint8)
    return tiles[z[:, None], x]
