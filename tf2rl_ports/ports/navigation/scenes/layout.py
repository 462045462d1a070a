"""Draws views for a given floor plan, for when only a real scene's layout is at hand."""

import json
from pathlib import Path

import numpy as np

from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.scenes.file import MAX_STATES
from tf2rl_ports.ports.navigation.scenes.floor_plan import CELL_METRES, HEADINGS
from tf2rl_ports.ports.navigation.scenes.generate import write_scene
from tf2rl_ports.ports.navigation.scenes.graph import ACTIONS, COLLISION, FORWARD
from tf2rl_ports.ports.navigation.scenes.ray_caster import RayCaster

_ROW_SHAPES = {"graph": (ACTIONS,), "location": (2,), "rotation": ()}
_MAX_SIDE = 200


def scene_from_layout(layout: Path, scene: Path) -> None:
    """`layout` is a JSON file of a scene's `graph`, `location` and `rotation`. The states keep their numbers."""
    graph, locations, rotations = _read(layout)
    if not np.isin(graph, np.arange(COLLISION, len(graph))).all():
        raise BadInput(f"In {layout}, 'graph' must hold whole numbers from -1 to {len(graph) - 1}.")
    if np.ptp(locations, axis=0).max() >= _MAX_SIDE * CELL_METRES:
        raise BadInput(f"In {layout}, 'location' must span less than {_MAX_SIDE * CELL_METRES:g} metres.")
    # THOR's locations lie slightly off the grid.
    cells = np.rint((locations - locations.min(axis=0)) / CELL_METRES).astype(int)
    graph, headings = graph.astype(int), np.rint(rotations % 360 / 90).astype(int) % len(HEADINGS)
    moves = graph[:, FORWARD] != COLLISION
    if (cells[graph[moves, FORWARD]] != (cells + HEADINGS[headings])[moves]).any():
        raise BadInput(f"In {layout}, a step forward does not always lead to the cell ahead.")
    free = np.zeros(cells.max(axis=0) + 1, bool)
    free[tuple(cells.T)] = True
    write_scene(scene, cells, headings, graph, RayCaster(free, np.random.default_rng(0)))


def _read(layout: Path) -> list[np.ndarray]:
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
        if (
            array.shape != (states, *row_shape)
            or not 0 < states <= MAX_STATES
            or not np.isfinite(array).all()
        ):
            each = f"{row_shape[0]} numbers" if row_shape else "a number"
            raise BadInput(f"{layout} must have '{name}': {each} for each of up to {MAX_STATES:,} states.")
    return arrays
