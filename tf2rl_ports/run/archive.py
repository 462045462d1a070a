"""A state as one NumPy `.npz` file, with no pickle: its arrays, and a JSON tree that points at them."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tf2rl_ports.state import Piece, State

_TREE = "tree"


def write_arrays(file: BinaryIO, arrays: Mapping[str, np.ndarray], *, compress: bool) -> None:
    # `np.savez_compressed` cannot be told to use the fastest level.
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def write_state(file: BinaryIO, state: State) -> None:
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Piece):
            return {"$piece": value.key}
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | bytes):
            raise TypeError(f"A checkpoint cannot hold {type(value).__name__}.")
        name, is_bytes = str(len(arrays)), isinstance(value, bytes)
        arrays[name] = np.frombuffer(value, np.uint8) if is_bytes else np.asarray(value)
        return {"$bytes" if is_bytes else "$array": name}

    tree = json.dumps(state, default=encode).encode()
    write_arrays(file, {**arrays, _TREE: np.frombuffer(tree, np.uint8)}, compress=False)


def read_state(path: Path, find_piece: Callable[[str], Piece | None]) -> State:
    arrays = read_arrays(path)

    def decode(value: dict[str, Any]) -> Any:
        match value:
            case {"$piece": key}:
                return find_piece(key)
            case {"$array": name}:
                return arrays[name]
            case {"$bytes": name}:
                return arrays[name].tobytes()
        return value

    return json.loads(arrays[_TREE].tobytes(), object_hook=decode)
