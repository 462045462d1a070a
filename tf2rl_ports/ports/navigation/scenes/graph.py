"""What follows from a scene's graph: [N, 4] next states, with -1 for a collision."""

import numpy as np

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
    """[N, goals] fewest actions from each state to each goal, by breadth-first search from all at once."""
    after = successors(graph)
    reached = np.arange(len(graph))[:, None] == goals
    distances = np.where(reached, 0, UNREACHABLE).astype(np.int32)
    for distance in range(1, len(graph)):
        frontier = reached[after].any(axis=1) & ~reached
        if not frontier.any():
            break
        distances[frontier] = distance
        reached |= frontier
    return distances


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
