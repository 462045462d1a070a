"""What `scene check` prints."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf2rl_ports.ports.navigation.scenes import file as scene_file
from tf2rl_ports.ports.navigation.scenes.graph import COLLISION, UNREACHABLE, random_walk
from tf2rl_ports.ports.navigation.scenes.scene import FEATURES, feature_dataset, read_scene

_RANDOM_WALK_CAP = 10_000


def summarize(path: Path, goals: Sequence[int] = ()) -> str:
    """Runs the checks that precede training, on every feature vector, and describes the scene."""
    scene = read_scene(path, features_per_state=None)
    with scene_file.open_scene_file(scene.path) as file:
        extractor = feature_dataset(file).attrs.get("extractor")
        views = "none, so there can be no video"
        if scene_file.has_dataset(file, "observation"):
            views = "{} x {} pixels".format(*file["observation"].shape[1:3])
    paths = scene.distances[scene.distances > 0]
    no_goals = np.flatnonzero(~(scene.distances > 0).any(axis=0))
    rows = {
        "states": f"{len(scene)}, in {len(np.unique(scene.location, axis=0))} cells",
        "views": views,
        "features": f"{scene.features.shape[1]} x {FEATURES} per state, mean {scene.features.mean():.2f}, "
        f"largest {scene.features.max():.2f}" + (f" ({extractor})" if isinstance(extractor, str) else ""),
        "look-alikes": f"{len(scene) - len({row.tobytes() for row in scene.features[:, 0]})} states "
        "repeat the features of another",
        "collisions": f"{np.mean(scene.graph == COLLISION):.0%} of the edges",
        "shortest paths": f"mean {paths.mean():.1f}, longest {paths.max()}" if len(paths) else "none",
        "unreachable": f"{np.sum(scene.distances == UNREACHABLE):,} pairs of states",
    }
    if len(no_goals):
        rows["unusable goals"] = ", ".join(map(str, no_goals[:20])) + (", ..." if len(no_goals) > 20 else "")
    for goal in goals:
        starts = scene.starts(goal)
        walk = random_walk(scene.graph, goal, starts, _RANDOM_WALK_CAP)
        rows[f"goal {goal}"] = (
            f"{len(starts)} starts, shortest path {scene.distances[starts, goal].mean():.1f}, "
            f"random walk {walk:.0f}"
        )
    return "\n".join([f"{path} is a valid scene", *(f"  {name:<16}{text}" for name, text in rows.items())])
