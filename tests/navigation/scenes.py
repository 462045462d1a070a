"""Scene files for the tests."""

from pathlib import Path

import h5py
import numpy as np

SMALL_ROOM = Path(__file__).parent / "small_room.h5"


def small_room_with(path, **changes):
    """A copy of the small room with tiny views. A change is an array, a function of the old one, or None."""
    with h5py.File(SMALL_ROOM) as source:
        datasets = {name: source[name][()] for name in source if name != "observation"}
    datasets["observation"] = np.arange(60, dtype=np.uint8)[:, None, None, None] + np.zeros(
        (6, 8, 3), np.uint8
    )
    with h5py.File(path, "w") as file:
        for name, old in datasets.items():
            new = changes.get(name, old)
            if new is not None:
                file[name] = new(old) if callable(new) else new
    return path


def with_entry(index, value, dtype=None):
    def change(array):
        array = array.astype(dtype or array.dtype)
        array[index] = value
        return array

    return change
