"""A scene in memory, which is everything in its file but the images: reading, checking and describing it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.video import as_rgb
from tf2rl_ports.ports.navigation.scenes import file as scene_file
from tf2rl_ports.ports.navigation.scenes import graph as graphs

FEATURES = 2048
_ROWS_PER_READ = 256
_RANDOM_WALK_CAP = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """A state is a cell and a heading. Nothing here ever changes, so all threads share one scene."""

    path: Path
    features: np.ndarray  # [N, K, 2048] float32: the first K of the file's vectors
    location: np.ndarray  # [N, 2] metres
    rotation: np.ndarray  # [N] degrees
    graph: np.ndarray  # [N, 4]
    distances: np.ndarray  # [N, N] from the row's state to the column's

    def __len__(self) -> int:
        return len(self.graph)

    def __deepcopy__(self, memo: dict) -> "Scene":
        return self  # gymnasium.make copies its arguments

    def stack(self, frames: np.ndarray) -> np.ndarray:
        """Frames [..., H], each `state * K + k`, as the network sees them: [..., 2048, H]."""
        vectors = self.features.reshape(-1, FEATURES)
        stacks = np.empty((*frames.shape[:-1], FEATURES, frames.shape[-1]), np.float32)
        for column in range(frames.shape[-1]):  # several times faster than a transposing copy
            stacks[..., column] = vectors[frames[..., column]]
        return stacks

    def starts(self, goal: int) -> np.ndarray:
        """The states in which an episode may begin. Refuses a goal that cannot be played."""
        if not 0 <= goal < len(self):
            raise BadInput(f"{self.path}: goal {goal} is out of range: the states are 0 to {len(self) - 1}.")
        starts = np.flatnonzero(self.distances[:, goal] > 0)
        starts = starts[starts != goal]
        if not len(starts):
            raise BadInput(f"{self.path}: goal {goal} is unreachable: no other state has a path to it.")
        stranded = starts[graphs.distances_to(self.graph, np.array([goal]))[starts, 0] == graphs.UNREACHABLE]
        if len(stranded):
            raise BadInput(
                f"{self.path}: goal {goal} is unreachable from state {stranded[0]} by the edges of 'graph', "
                "though 'shortest_path_distance' gives a path."
            )
        return starts

    def view(self, state: int) -> np.ndarray:
        """The RGB image of a state, read from the file now."""
        with scene_file.open_scene_file(self.path) as file:
            return as_rgb(scene_file.checked_views(file)[state])


def read_scene(path: str | Path, features_per_state: int | None = 1) -> Scene:
    """Reads and checks a scene file. Keeps each state's first `features_per_state` vectors (None: all)."""
    path = Path(path).expanduser()
    with scene_file.open_scene_file(path) as file:
        states = scene_file.count_states(file)
        if scene_file.has_dataset(file, "observation"):
            scene_file.checked_views(file)
        rotation = scene_file.checked_dataset(file, "rotation", (states,))
        graph = scene_file.checked_dataset(file, "graph", (states, graphs.ACTIONS))
        distances = scene_file.checked_dataset(file, "shortest_path_distance", (states, states))
        features = feature_dataset(file)
        scene = Scene(
            path=path,
            features=_read_features(features, features_per_state),
            location=_read_finite(file["location"], ()),
            rotation=_read_finite(rotation, ()),
            graph=_read_whole_numbers(graph, "an edge"),
            distances=_read_whole_numbers(distances, "a distance"),
        )
    for array in (scene.features, scene.location, scene.rotation, scene.graph, scene.distances):
        array.flags.writeable = False
    return scene


def feature_dataset(file: h5py.File) -> h5py.Dataset:
    states = scene_file.count_states(file)
    return scene_file.checked_dataset(file, "resnet_feature", (states, "K", FEATURES), (states, FEATURES))


def _read_features(dataset: h5py.Dataset, count: int | None) -> np.ndarray:
    stored = dataset.shape[1] if dataset.ndim == 3 else 1
    count = stored if count is None else count
    where = f"{dataset.file.filename}: 'resnet_feature'"
    if not 1 <= count <= stored:
        raise BadInput(f"{where} has {stored} vector(s) per state, but features_per_state is {count}.")
    if len(dataset) * count * FEATURES * 4 > scene_file.MAX_READ_BYTES:
        raise BadInput(
            f"{where} with {count:,} vectors per state is above the limit of "
            f"{scene_file.MAX_READ_BYTES >> 20} MiB. Set features_per_state to fewer."
        )
    selection = np.s_[:, :count] if dataset.ndim == 3 else ()
    return _read_finite(dataset, selection).reshape(len(dataset), count, FEATURES)


def _read_finite(dataset: h5py.Dataset, selection: tuple) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = dataset[selection].astype(np.float32, copy=False)
    broken = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if broken.any():
        raise BadInput(
            f"{dataset.file.filename}: '{dataset.name[1:]}' holds NaN or infinity at state {broken.argmax()}."
        )
    return values


def _read_whole_numbers(dataset: h5py.Dataset, what: str) -> np.ndarray:
    """A table of numbers from -1 to N - 1, read in blocks: as stored, it can be four times as large."""
    states = len(dataset)
    table = np.empty(dataset.shape, np.int16)
    for first in range(0, states, _ROWS_PER_READ):
        block = dataset[first : first + _ROWS_PER_READ]
        wrong = ~((block >= -1) & (block < states) & (block == np.floor(block)))
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise BadInput(
                f"{dataset.file.filename}: '{dataset.name[1:]}' has {what} out of range: "
                f"[{first + row}, {column}] is {block[row, column]}, "
                f"not a whole number from -1 to {states - 1}."
            )
        table[first : first + _ROWS_PER_READ] = block
    return table


def summarize(path: Path, goals: Sequence[int] = ()) -> str:
    """For `scene check`: runs the checks that precede training, on every feature vector, and describes the scene."""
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
        "collisions": f"{np.mean(scene.graph == graphs.COLLISION):.0%} of the edges",
        "shortest paths": f"mean {paths.mean():.1f}, longest {paths.max()}" if len(paths) else "none",
        "unreachable": f"{np.sum(scene.distances == graphs.UNREACHABLE):,} pairs of states",
    }
    if len(no_goals):
        rows["unusable goals"] = ", ".join(map(str, no_goals[:20])) + (", ..." if len(no_goals) > 20 else "")
    for goal in goals:
        starts = scene.starts(goal)
        walk = graphs.random_walk(scene.graph, goal, starts, _RANDOM_WALK_CAP)
        rows[f"goal {goal}"] = (
            f"{len(starts)} starts, shortest path {scene.distances[starts, goal].mean():.1f}, "
            f"random walk {walk:.0f}"
        )
    return "\n".join([f"{path} is a valid scene", *(f"  {name:<16}{text}" for name, text in rows.items())])
