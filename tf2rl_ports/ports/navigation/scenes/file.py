"""Opens scene files that may come from anyone."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from tf2rl_ports.errors import BadInput, did_you_mean

MAX_STATES = 10_000
MAX_VIEW_SIDE = 2048
MAX_READ_BYTES = 2**30
PUBLISHED_SCENES = "http://vision.stanford.edu/yukezhu/thor_v1_scene_dumps.zip"


@contextlib.contextmanager
def open_scene_file(path: Path) -> Iterator[h5py.File]:
    if not os.path.isfile(path):
        hint = did_you_mean(path.name, [other.name for other in path.parent.glob("*.h5")])
        raise BadInput(
            f"There is no scene file {path}.{hint} The THOR scenes are published as {PUBLISHED_SCENES}. "
            f"To generate a room instead, run: tf2rl-ports scene make {path}"
        )
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three for damaged files
        raise BadInput(f"{path} cannot be read as an HDF5 file: {error}") from error


def has_dataset(file: h5py.File, name: str) -> bool:
    """Whether the name is taken. Unlike `name in file`, it follows no link."""
    return file.get(name, getlink=True) is not None


def checked_dataset(file: h5py.File, name: str, *shapes: tuple[int | str, ...]) -> h5py.Dataset:
    """A numeric dataset that lies wholly inside the file and has one of the shapes. No value is read.

    In a shape, a string stands for any positive size.
    """
    where = f"{file.filename}: the dataset '{name}'"
    link = file.get(name, getlink=True)
    if link is None:
        raise BadInput(f"{where} is missing.")
    # A soft link is refused too, as its path may lead through an external one.
    if not isinstance(link, h5py.HardLink):
        raise BadInput(f"{where} is a link, and may lead to another file. Store the values themselves.")
    dataset = file[name]
    if not isinstance(dataset, h5py.Dataset):
        raise BadInput(f"{where} is not an array.")
    if dataset.is_virtual or dataset.external:
        kind = "is virtual" if dataset.is_virtual else "has external storage"
        raise BadInput(f"{where} {kind}, so it reads other files. Store the values themselves.")
    if dataset.dtype.kind not in "iuf":
        raise BadInput(f"{where} must hold numbers, not {dataset.dtype}.")
    if not any(_fits(dataset.shape or (), shape) for shape in shapes):
        wanted = " or ".join(_written(shape) for shape in shapes)
        raise BadInput(f"{where} has the shape {_written(dataset.shape or ())}, but must have {wanted}.")
    if dataset.chunks and np.prod(dataset.chunks, dtype=float) * dataset.dtype.itemsize > MAX_READ_BYTES:
        raise BadInput(f"{where} is stored in chunks above the limit of {MAX_READ_BYTES >> 20} MiB.")
    return dataset


def count_states(file: h5py.File) -> int:
    states = len(checked_dataset(file, "location", ("N", 2)))
    if states > MAX_STATES:
        raise BadInput(f"{file.filename} has {states:,} states, above the limit of {MAX_STATES:,}.")
    return states


def checked_views(file: h5py.File) -> h5py.Dataset:
    views = checked_dataset(file, "observation", (count_states(file), "height", "width", 3))
    if max(views.shape[1:3]) > MAX_VIEW_SIDE:
        raise BadInput(
            f"{file.filename}: the views in 'observation' are {views.shape[1]} x {views.shape[2]} pixels, "
            f"above the limit of {MAX_VIEW_SIDE} a side."
        )
    return views


def require_own_features(path: Path) -> None:
    """Refuses a scene whose features we could not compute again, such as those of the THOR dumps."""
    with open_scene_file(path) as file:
        link = file.get("resnet_feature", getlink=True)
        if isinstance(link, h5py.HardLink) and "extractor" not in file["resnet_feature"].attrs:
            raise BadInput(f"{path} has features from elsewhere. Give --out, or replace them with --force.")


def _fits(shape: tuple[int, ...], wanted: tuple[int | str, ...]) -> bool:
    pairs = zip(shape, wanted, strict=True)
    fits = (size > 0 if isinstance(want, str) else size == want for size, want in pairs)
    return len(shape) == len(wanted) and all(fits)


def _written(shape: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"
