"""What follows from a scene's graph: [N, 4] next states, with -1 for a collision."""

import numpy as np
import scipy

FORWARD, TURN_RIGHT, TURN_LEFT, BACKWARD = range(4)
ACTIONS = 4
COLLISION = UNREACHABLE = -1

CELL_METRES = 0.5
# Heading h is 90 h degrees, clockwise from above, and looks along these (x, z).
HEADINGS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


def successors(graph: np.ndarray) -> np.ndarray:
    """[N, 4] states after each action; a collision stays where it is."""
    return np.where(graph == COLLISION, np.arange(len(graph))[:, None], graph)


def distances_to(graph: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """[N, goals] fewest actions from each state to each goal."""
    edges = successors(graph).ravel(), np.arange(len(graph)).repeat(ACTIONS)
    backwards = scipy.sparse.csr_matrix((np.ones(graph.size), edges), shape=(len(graph), len(graph)))
    distances = scipy.sparse.csgraph.dijkstra(backwards, indices=goals, unweighted=True).T
    return np.nan_to_num(distances, copy=False, posinf=UNREACHABLE).astype(np.int32)


def random_walk(graph: np.ndarray, goal: int, starts: np.ndarray, cap: int) -> float:
    """The expected length of an episode of uniform actions, over these starts, cut at `cap` steps."""
    after = successors(graph)
    still_walking = (np.arange(len(graph)) != goal).astype(float)  # per start, after 0, 1, 2... steps
    mean_length = 0.0
    for _ in range(cap):
        mean_length += still_walking[starts].mean()
        still_walking = still_walking[after] @ np.full(ACTIONS, 1 / ACTIONS)
        still_walking[goal] = 0
        if still_walking[starts].max() < 1e-9:
            break
    return float(mean_length)
