"""Checkpoints: atomic, checksummed, and with the one before always kept.

checkpoints/<serial>-<checksum of its manifest>/{manifest.json, policy.npz, state.npz}
checkpoints/pieces/<checksum>.npz

A state is one NumPy `.npz` file, with no pickle: its arrays, and a JSON tree that points at them.
"""

import ast
import contextlib
import hashlib
import io
import json
import re
import shutil
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tf2rl_ports.config.parts import leaves
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run.files import partial_of, replacing, sha256_of, sync_folder, write_text
from tf2rl_ports.run.folder import FORMAT, check_format, is_event_file
from tf2rl_ports.state import Piece, State

PARTS = ("policy", "state")
_NAME = re.compile(r"(\d{6,})-([0-9a-f]{16})")
PIECE_NAME = re.compile(r"[0-9a-f]{64}\.npz")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    manifest: dict[str, Any]
    has_pieces: bool = True

    @property
    def progress(self) -> State:
        """What can be known without reading any array: the configuration, counters and log sizes."""
        return self.manifest["progress"]

    @property
    def pieces(self) -> dict[str, str]:
        """The checksum of each piece, by its key."""
        return self.manifest["pieces"] if self.has_pieces else {}

    @property
    def steps(self) -> int:
        return self.progress["agent_steps"]

    @property
    def log_sizes(self) -> dict[str, int]:
        return self.progress.get("logs", {})

    def descends_from(self, other: "Checkpoint") -> bool:
        """Whether training passed through `other` on its way here, which includes being `other`."""
        later, earlier = self.manifest.get("lineage"), other.manifest.get("lineage")
        if not (later and earlier):
            # Older manifests have no lineage. But each attempt began an event file with a name of its own.
            later = self.log_sizes
            earlier = {name: size for name, size in other.log_sizes.items() if is_event_file(name)}
        has_each_attempt = all(later.get(attempt, -1) >= end for attempt, end in earlier.items())
        return other.steps <= self.steps and has_each_attempt

    def setting(self, name: str) -> Any:
        """The value of a common setting that is plain data; None if the run is older than that setting."""
        found = re.search(rf"^\w+\.{name} = (.*)$", self.progress["config"], re.MULTILINE)
        return ast.literal_eval(found[1]) if found else None

    def read(self, part: str) -> State:
        """The part "policy" or "state"."""
        folder = self.path.parent / "pieces"
        pieces = {
            key: Piece(key, partial(_read_arrays, folder / f"{name}.npz"))
            for key, name in self.pieces.items()
        }
        return read_state(self.path / f"{part}.npz", pieces)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder, self.directory = folder, folder / "checkpoints"
        self._base: Checkpoint | None = None
        self._attempt = uuid.uuid4().hex
        self._written_ahead: dict[str, str] = {}

    def listed(self) -> list[Path]:
        """Newest first, damaged or not."""
        entries = self.directory.iterdir() if self.directory.is_dir() else ()
        return sorted((path for path in entries if _NAME.fullmatch(path.name)), key=serial_of, reverse=True)

    def claimed(self) -> dict[Path, Checkpoint | None]:
        """Each checkpoint as its manifest describes it, newest first; None where the manifest is damaged."""
        found: dict[Path, Checkpoint | None] = dict.fromkeys(self.listed())
        for path in found:
            with contextlib.suppress(OSError):
                data = (path / "manifest.json").read_bytes()
                if hashlib.sha256(data).hexdigest().startswith(path.name.partition("-")[2]):
                    found[path] = claim = Checkpoint(path, json.loads(data))
                    check_format(claim.manifest["format"], self.folder)
        return found

    def readable(self) -> list[Checkpoint]:
        """Those that have a sound manifest, newest first."""
        return list(filter(None, self.claimed().values()))

    def named_pieces(self) -> set[str]:
        return {checksum for claim in self.readable() for checksum in claim.pieces.values()}

    def piece(self, checksum: str) -> Path:
        return self.directory / "pieces" / f"{checksum}.npz"

    def newest(self, *, policy_only: bool = False) -> Checkpoint | None:
        """The newest intact checkpoint, on which the next one will build; warns of those that it passes over.

        Two checkpoints share their older pieces. If one of those is damaged, the last resort is a checkpoint
        without any: the replay is lost, and everything else is kept.
        """
        self._base, self._attempt, self._written_ahead = None, uuid.uuid4().hex, {}
        for path, claim in self.claimed().items():
            damage = "manifest.json is missing or fails its checksum"
            if claim:
                parts = ["policy"] if policy_only else PARTS
                damage = self._damage({path / f"{part}.npz": claim.manifest["parts"][part] for part in parts})
            if claim and not damage:
                self._base = self._base or replace(claim, has_pieces=False)
                pieces = {self.piece(checksum): checksum for checksum in claim.pieces.values()}
                if policy_only or not (damage := self._damage(pieces)):
                    self._base = claim
                    break
            logger.warning("Checkpoint %s is damaged: %s. Looking for an earlier one.", path, damage)
        return self._base

    def require_policy(self) -> Checkpoint:
        if checkpoint := self.newest(policy_only=True):
            return checkpoint
        raise BadInput(f"{self.folder} has no intact checkpoint, so there is no trained policy to load.")

    def write_ahead(self, state: State) -> tuple[int, list[str]]:
        """Writes a state's new pieces. Returns their bytes in memory, and all that now await a checkpoint."""
        pieces = {piece.key: piece for piece in leaves(state) if isinstance(piece, Piece)}
        count = sum(map(self._store, pieces.values()))
        # The replay may forget rows before any checkpoint names them. Equal pieces share a file.
        forgotten = {self._written_ahead.pop(key) for key in self._written_ahead.keys() - pieces.keys()}
        for checksum in forgotten - set(self._written_ahead.values()) - self.named_pieces():
            self.piece(checksum).unlink(missing_ok=True)
        return count, list(self._written_ahead.values())

    def save(self, progress: State, policy: State, state: State) -> Checkpoint:
        pieces = [piece for piece in leaves([policy, state]) if isinstance(piece, Piece)]
        with announced("Saving the replay", len(pieces), "pieces") as advance:
            for piece in pieces:
                self._store(piece)
                advance()
        serial, previous = max(map(serial_of, self.listed()), default=0) + 1, self._base
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "progress": progress,
            # The last checkpoint that each attempt gave to this history.
            "lineage": {**(previous.manifest.get("lineage", {}) if previous else {}), self._attempt: serial},
            "parts": {},
            "pieces": {piece.key: self._stored(piece) for piece in pieces},
        }
        staging = partial_of(self.directory / "next")
        shutil.rmtree(staging, ignore_errors=True)
        (self.directory / "pieces").mkdir(parents=True, exist_ok=True)
        staging.mkdir()
        try:
            for part, contents in (("policy", policy), ("state", state)):
                with replacing(staging / f"{part}.npz") as file:
                    write_state(file, contents)
                manifest["parts"][part] = sha256_of(staging / f"{part}.npz")
            write_text(staging / "manifest.json", json.dumps(manifest, indent=1))
            sync_folder(self.directory / "pieces")
            sync_folder(staging)
            checksum = sha256_of(staging / "manifest.json")
            path = staging.rename(self.directory / f"{serial:06d}-{checksum[:16]}")
            sync_folder(self.directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        self._base, self._written_ahead = Checkpoint(path, manifest), {}
        self._keep_only([self._base, previous] if previous else [self._base])
        return self._base

    def _damage(self, checksums: dict[Path, str]) -> str:
        """What is wrong with the first of these files that is not as it was written."""
        with announced(f"Checking the checkpoint in {self.folder}", len(checksums), "files") as advance:
            for path, checksum in checksums.items():
                try:
                    if sha256_of(path) != checksum:
                        return f"{path.name} fails its checksum"
                except OSError as error:
                    return f"{path.name} cannot be read ({error.strerror})"
                advance()
        return ""

    def _stored(self, piece: Piece) -> str | None:
        return self._written_ahead.get(piece.key) or (self._base.pieces if self._base else {}).get(piece.key)

    def _store(self, piece: Piece) -> int:
        """Writes a piece unless it is there. Returns how many bytes of memory it wrote."""
        if (checksum := self._stored(piece)) and self.piece(checksum).exists():
            return 0
        arrays, packed = piece.read(), io.BytesIO()
        _write_arrays(packed, arrays, compress=True)
        checksum = hashlib.sha256(packed.getbuffer()).hexdigest()
        self.piece(checksum).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.piece(checksum)) as file:
            file.write(packed.getbuffer())
        self._written_ahead[piece.key] = checksum
        return sum(array.nbytes for array in arrays.values())

    def _keep_only(self, kept: list[Checkpoint]) -> None:
        for path in set(self.listed()) - {checkpoint.path for checkpoint in kept}:
            shutil.rmtree(path, ignore_errors=True)
        needed = {checksum for checkpoint in kept for checksum in checkpoint.manifest["pieces"].values()}
        for path in (self.directory / "pieces").iterdir():
            if PIECE_NAME.match(path.name) and path.stem not in needed:
                path.unlink()


def _write_arrays(file: BinaryIO, arrays: Mapping[str, np.ndarray], *, compress: bool) -> None:
    # `np.savez_compressed` cannot be told to use the fastest level.
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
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
    _write_arrays(file, {**arrays, "tree": np.frombuffer(tree, np.uint8)}, compress=False)


def read_state(path: Path, pieces: Mapping[str, Piece] | None = None) -> State:
    """A piece that is not among the `pieces` comes back as None."""
    arrays = _read_arrays(path)

    def decode(value: dict[str, Any]) -> Any:
        match value:
            case {"$piece": key}:
                return pieces.get(key) if pieces else None
            case {"$array": name}:
                return arrays[name]
            case {"$bytes": name}:
                return arrays[name].tobytes()
        return value

    return json.loads(arrays["tree"].tobytes(), object_hook=decode)


def serial_of(path: Path) -> int:
    return int(path.name.partition("-")[0])
