"""Floor plans: a grid of cells, some of them blocked, and the graph of moving between the rest."""

import cv2
import numpy as np

from tf2rl_ports.ports.navigation.scenes.graph import COLLISION

CELL_METRES = 0.5
# Heading h is 90 h degrees, clockwise from above, and looks along these (x, z).
HEADINGS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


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
