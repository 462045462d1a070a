"""Generates a scene file: a room from a seed, or the views of a given floor plan, with features of those views."""

import dataclasses
import functools
import io
import json
import re
from pathlib import Path

import cv2
import h5py
import numpy as np

from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.scenes.file import MAX_STATES
from tf2rl_ports.ports.navigation.scenes.graph import (
    ACTIONS,
    CELL_METRES,
    COLLISION,
    FORWARD,
    HEADINGS,
    distances_to,
)
from tf2rl_ports.ports.navigation.scenes.ray_caster import VIEW_HEIGHT, VIEW_WIDTH, RayCaster
from tf2rl_ports.ports.navigation.scenes.scene import FEATURES
from tf2rl_ports.run.files import drafted

MAX_SIDE = 30

_ROW_SHAPES = {"graph": (ACTIONS,), "location": (2,), "rotation": ()}
_MAX_LAYOUT_SIDE = 200

_THUMBNAIL_SIZE = (24, 18)
_BANDWIDTH = 0.12  # the root-mean-square difference of thumbnails at which views stop looking alike
_THRESHOLD, _SCALE = 0.3, 1.7


@dataclasses.dataclass(frozen=True)
class Room:
    """The recipe of a room: its size in cells, and how many are blocked (None: an eighth)."""

    width: int
    depth: int
    seed: int
    obstacles: int | None = None

    def __post_init__(self) -> None:
        if not (1 <= self.width <= MAX_SIDE and 1 <= self.depth <= MAX_SIDE):
            raise BadInput(f"A room is 1 to {MAX_SIDE} cells a side, not {self.width} x {self.depth}.")
        if not 0 <= self.blocked_cells < self.width * self.depth:
            raise BadInput(
                f"A room of {self.width} x {self.depth} cells takes 0 to {self.width * self.depth - 1} "
                f"obstacles, not {self.obstacles}."
            )
        if self.seed < 0:
            raise BadInput(f"The seed must be 0 or more, not {self.seed}.")

    @property
    def blocked_cells(self) -> int:
        return self.width * self.depth // 8 if self.obstacles is None else self.obstacles

    @classmethod
    def named(cls, scene: str) -> "Room | None":
        """The room that a name such as `room_5x4_seed1` spells out, if it has that form."""
        match = re.fullmatch(r"room_(\d{1,9})x(\d{1,9})_seed(\d{1,20})", scene)
        return cls(*map(int, match.groups())) if match else None


def make_scene(path: Path, room: Room) -> None:
    rng = np.random.default_rng(room.seed)
    free = draw_floor_plan(room.width, room.depth, room.blocked_cells, rng)
    write_scene(path, *states_of(free), RayCaster(free, rng))


def draw_floor_plan(width: int, depth: int, obstacles: int, rng: np.random.Generator) -> np.ndarray:
    """[width, depth] booleans, true where the floor is free. The free cells are always connected."""
    free = np.ones((width, depth), bool)
    for _ in range(obstacles):
        # Some cell can always go: a leaf of any spanning tree.
        for x, z in rng.permutation(np.argwhere(free)):
            free[x, z] = False
            regions, _ = cv2.connectedComponents(free.astype(np.uint8), connectivity=4)
            if regions == 2:  # the blocked cells count as one
                break
            free[x, z] = True
    return free


def states_of(free: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell [N, 2], heading [N] and next states [N, 4] of every state."""
    cells = np.repeat(np.argwhere(free), len(HEADINGS), axis=0)
    headings = np.arange(len(cells)) % len(HEADINGS)
    ids = np.full((free.shape[0] + 2, free.shape[1] + 2, len(HEADINGS)), COLLISION)  # walls all around
    ids[cells[:, 0] + 1, cells[:, 1] + 1, headings] = np.arange(len(cells))

    def after(move: int, turn: int) -> np.ndarray:
        x, z = (cells + 1 + move * HEADINGS[headings]).T
        return ids[x, z, (headings + turn) % len(HEADINGS)]

    return cells, headings, np.stack([after(1, 0), after(0, 1), after(0, -1), after(-1, 0)], axis=1)


def write_scene(
    path: Path, cells: np.ndarray, headings: np.ndarray, graph: np.ndarray, camera: RayCaster
) -> None:
    # In memory first, since HDF5 can crash on a full disk.
    with h5py.File(contents := io.BytesIO(), "w") as file:
        file["location"] = cells * CELL_METRES
        file["rotation"] = headings * 90
        file["graph"] = graph
        distances = distances_to(graph, np.arange(len(graph)))
        file.create_dataset("shortest_path_distance", data=distances, dtype=np.int64, compression="gzip")
        shape = (VIEW_HEIGHT, VIEW_WIDTH, 3)
        views = file.create_dataset(
            "observation", (len(graph), *shape), np.uint8, chunks=(1, *shape), compression=1
        )
        thumbnails = []
        for state, (cell, heading) in enumerate(zip(cells, headings, strict=True)):
            views[state] = view = camera.view(cell, heading)
            thumbnails.append(thumbnail(view))
        file["resnet_feature"] = random_features(np.array(thumbnails))[:, None]
        file["resnet_feature"].attrs["extractor"] = "random Fourier features"
    with drafted(path) as draft:
        draft.write_bytes(contents.getbuffer())


def scene_from_layout(layout: Path, scene: Path) -> None:
    """`layout` is a JSON file of a scene's `graph`, `location` and `rotation`. The states keep their numbers."""
    graph, locations, rotations = _read_layout(layout)
    if not np.isin(graph, np.arange(COLLISION, len(graph))).all():
        raise BadInput(f"In {layout}, 'graph' must hold whole numbers from -1 to {len(graph) - 1}.")
    if np.ptp(locations, axis=0).max() >= _MAX_LAYOUT_SIDE * CELL_METRES:
        raise BadInput(
            f"In {layout}, 'location' must span less than {_MAX_LAYOUT_SIDE * CELL_METRES:g} metres."
        )
    # THOR's locations lie slightly off the grid.
    cells = np.rint((locations - locations.min(axis=0)) / CELL_METRES).astype(int)
    graph, headings = graph.astype(int), np.rint(rotations % 360 / 90).astype(int) % len(HEADINGS)
    moves = graph[:, FORWARD] != COLLISION
    if (cells[graph[moves, FORWARD]] != (cells + HEADINGS[headings])[moves]).any():
        raise BadInput(f"In {layout}, a step forward does not always lead to the cell ahead.")
    free = np.zeros(cells.max(axis=0) + 1, bool)
    free[tuple(cells.T)] = True
    write_scene(scene, cells, headings, graph, RayCaster(free, np.random.default_rng(0)))


def _read_layout(layout: Path) -> list[np.ndarray]:
    try:
        given = json.loads(read_text(layout))
    except (OSError, RecursionError, ValueError) as error:
        raise BadInput(f"Cannot read {layout} as JSON: {error}.") from error
    arrays: list[np.ndarray] = []
    for name, row_shape in _ROW_SHAPES.items():
        try:
            array = np.array(given[name], float, ndmin=1)
        except (KeyError, OverflowError, TypeError, ValueError):
            array = np.empty(0)
        arrays.append(array)
        states = len(arrays[0])
        has_the_shape = array.shape == (states, *row_shape) and 0 < states <= MAX_STATES
        if not (has_the_shape and np.isfinite(array).all()):
            each = f"{row_shape[0]} numbers" if row_shape else "a number"
            raise BadInput(f"{layout} must have '{name}': {each} for each of up to {MAX_STATES:,} states.")
    return arrays


def thumbnail(view: np.ndarray) -> np.ndarray:
    return cv2.resize(view, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel() / 255


def random_features(thumbnails: np.ndarray) -> np.ndarray:
    """[B, 2048] rectified random Fourier features (Rahimi and Recht, 2007) of thumbnails, with no trained weights.

    Similar views get similar features. Like ResNet's they are never negative and of the order of 1.
    """
    directions, phases = _projection(thumbnails.shape[1])
    return (_SCALE * np.maximum(np.cos(thumbnails @ directions + phases) - _THRESHOLD, 0)).astype(np.float32)


@functools.cache
def _projection(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)  # one stream in every NumPy version, and one extractor for all scenes
    directions = rng.standard_normal((inputs, FEATURES)) / (_BANDWIDTH * np.sqrt(inputs))
    return directions, rng.uniform(0, 2 * np.pi, FEATURES)
