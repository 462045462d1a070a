"""Checkpoints: atomic, checksummed, and with the one before always kept.

checkpoints/<serial>-<checksum of its manifest>/{manifest.json, policy.npz, state.npz}
checkpoints/pieces/<checksum>.npz
"""

import ast
import contextlib
import functools
import hashlib
import io
import json
import logging
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run.archive import read_arrays, read_state, write_arrays, write_state
from tf2rl_ports.run.files import PARTIAL, replacing, sha256_of, sync_folder, write_text
from tf2rl_ports.run.folder import FORMAT, check_format, is_event_file
from tf2rl_ports.state import Piece, State

logger = logging.getLogger(__name__)

_NAME = re.compile(r"(\d{6,})-([0-9a-f]{16})")
PIECE_NAME = re.compile(r"[0-9a-f]{64}\.npz")


class Damaged(Exception):
    pass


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

    def descends_from(self, other: "Checkpoint") -> bool:
        """Whether training passed through `other` on its way here, which includes being `other`."""
        ours, theirs = self.manifest.get("lineage"), other.manifest.get("lineage")
        if not (ours and theirs):
            # Older manifests have no lineage. But each attempt began an event file with a name of its own.
            ours, theirs = _event_files(self), _event_files(other)
        return other.steps <= self.steps and all(
            ours.get(attempt, -1) >= reached for attempt, reached in theirs.items()
        )

    def setting(self, name: str) -> Any:
        """The value of a common setting that is plain data; None if the run is older than that setting."""
        found = re.search(rf"^\w+\.{name} = (.*)$", self.progress["config"], re.MULTILINE)
        return ast.literal_eval(found[1]) if found else None

    def read(self, part: str) -> State:
        """The part "policy" or "state"."""
        return read_state(self.path / f"{part}.npz", self._piece)

    def _piece(self, key: str) -> Piece | None:
        if not self.has_pieces:
            return None
        return Piece(key, functools.partial(read_arrays, piece_path(self.path.parent, self.pieces[key])))


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"
        self._base: Checkpoint | None = None
        self._attempt = uuid.uuid4().hex
        self._written_ahead: dict[str, str] = {}

    def listed(self) -> list[Path]:
        """Newest first, damaged or not."""
        entries = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted(
            (entry for entry in entries if _NAME.fullmatch(entry.name)), key=serial_of, reverse=True
        )

    def claimed(self) -> dict[Path, Checkpoint | None]:
        """Each checkpoint as its manifest describes it, newest first; None where the manifest is damaged."""
        found: dict[Path, Checkpoint | None] = dict.fromkeys(self.listed())
        for path in found:
            with contextlib.suppress(Damaged):
                found[path] = Checkpoint(path, verified_manifest(path))
        return found

    def named_pieces(self) -> set[str]:
        return {checksum for claim in self.claimed().values() if claim for checksum in claim.pieces.values()}

    def newest(self, *, policy_only: bool = False) -> Checkpoint | None:
        """The newest intact checkpoint, on which the next one will build; warns of those that it passes over.

        Two checkpoints share their older pieces. If one of those is damaged, the last resort is a checkpoint
        without any: the replay is lost, and everything else is kept.
        """
        without_pieces, self._attempt, self._written_ahead = None, uuid.uuid4().hex, {}
        for path in self.listed():
            try:
                manifest = verified_manifest(path)
                for part in ["policy"] if policy_only else ["policy", "state"]:
                    _verify(path / f"{part}.npz", manifest["parts"][part])
                without_pieces = without_pieces or Checkpoint(path, manifest, has_pieces=False)
                pieces = [] if policy_only else [*manifest["pieces"].values()]
                with announced(
                    f"Checking the replay in {self.folder.parent}", len(pieces), "pieces"
                ) as advance:
                    for checksum in pieces:
                        _verify(piece_path(self.folder, checksum), checksum)
                        advance()
            except Damaged as damage:
                logger.warning("Checkpoint %s is damaged: %s. Looking for an earlier one.", path, damage)
                continue
            self._base = Checkpoint(path, manifest)
            return self._base
        self._base = without_pieces
        return without_pieces

    def require_policy(self) -> Checkpoint:
        if checkpoint := self.newest(policy_only=True):
            return checkpoint
        raise BadInput(
            f"{self.folder.parent} has no intact checkpoint, so there is no trained policy to load."
        )

    def write_ahead(self, state: State) -> tuple[int, list[str]]:
        """Writes a state's new pieces. Returns their bytes in memory, and all that now await a checkpoint."""
        (self.folder / "pieces").mkdir(parents=True, exist_ok=True)
        count, pieces = 0, {piece.key: piece for piece in _pieces_in(state)}
        for key, piece in pieces.items():
            if not self._stored(piece):
                arrays = piece.read()
                count += sum(array.nbytes for array in arrays.values())
                self._written_ahead[key] = self._write_piece(arrays)
        # The replay may forget rows before any checkpoint names them. Equal pieces share a file.
        forgotten = {self._written_ahead.pop(key) for key in self._written_ahead.keys() - pieces.keys()}
        for checksum in forgotten - set(self._written_ahead.values()) - self.named_pieces():
            piece_path(self.folder, checksum).unlink(missing_ok=True)
        return count, list(self._written_ahead.values())

    def save(self, progress: State, policy: State, state: State) -> Checkpoint:
        staging = self.folder / f"next{PARTIAL}"
        shutil.rmtree(staging, ignore_errors=True)
        (self.folder / "pieces").mkdir(parents=True, exist_ok=True)
        staging.mkdir()
        try:
            serial = max(map(serial_of, self.listed()), default=0) + 1
            # The last checkpoint that each attempt gave to this history.
            lineage = {
                **(self._base.manifest.get("lineage", {}) if self._base else {}),
                self._attempt: serial,
            }
            manifest: dict[str, Any] = {
                "format": FORMAT,
                "progress": progress,
                "lineage": lineage,
                "parts": {},
                "pieces": {},
            }
            self._store_all(manifest["pieces"], [*_pieces_in([policy, state])])
            for part, contents in (("policy", policy), ("state", state)):
                with replacing(staging / f"{part}.npz") as file:
                    write_state(file, contents)
                manifest["parts"][part] = sha256_of(staging / f"{part}.npz")
            write_text(staging / "manifest.json", json.dumps(manifest, indent=1))
            sync_folder(self.folder / "pieces")
            sync_folder(staging)
            path = staging.rename(self.folder / f"{serial:06d}-{sha256_of(staging / 'manifest.json')[:16]}")
            sync_folder(self.folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        previous, self._base = self._base, Checkpoint(path, manifest)
        self._written_ahead = {}
        self._keep_only([self._base, previous] if previous else [self._base])
        return self._base

    def _store_all(self, checksums: dict[str, str], pieces: list[Piece]) -> None:
        with announced("Saving the replay", len(pieces), "pieces") as advance:
            for piece in pieces:
                checksums[piece.key] = self._stored(piece) or self._write_piece(piece.read())
                advance()

    def _stored(self, piece: Piece) -> str | None:
        checksum = self._written_ahead.get(piece.key) or (
            self._base.pieces.get(piece.key) if self._base else None
        )
        return checksum if checksum and piece_path(self.folder, checksum).exists() else None

    def _write_piece(self, arrays: Mapping[str, np.ndarray]) -> str:
        packed = io.BytesIO()
        write_arrays(packed, arrays, compress=True)
        checksum = hashlib.sha256(packed.getbuffer()).hexdigest()
        with replacing(piece_path(self.folder, checksum)) as file:
            file.write(packed.getbuffer())
        return checksum

    def _keep_only(self, kept: list[Checkpoint]) -> None:
        for path in set(self.listed()) - {checkpoint.path for checkpoint in kept}:
            shutil.rmtree(path, ignore_errors=True)
        needed = {checksum for checkpoint in kept for checksum in checkpoint.manifest["pieces"].values()}
        for path in (self.folder / "pieces").iterdir():
            if PIECE_NAME.match(path.name) and path.stem not in needed:
                path.unlink()


def _pieces_in(value: Any) -> Iterator[Piece]:
    if isinstance(value, Piece):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces_in(item)


def _event_files(checkpoint: Checkpoint) -> dict[str, int]:
    return {name: size for name, size in checkpoint.progress.get("logs", {}).items() if is_event_file(name)}


def serial_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def piece_path(folder: Path, checksum: str) -> Path:
    return folder / "pieces" / f"{checksum}.npz"


def verified_manifest(path: Path) -> dict[str, Any]:
    _verify(path / "manifest.json", path.name.partition("-")[2])
    manifest = json.loads((path / "manifest.json").read_bytes())
    check_format(manifest["format"], path.parent.parent)
    return manifest


def _verify(path: Path, checksum: str) -> None:
    try:
        intact = sha256_of(path).startswith(checksum)
    except OSError as error:
        raise Damaged(f"{path.name} cannot be read ({error.strerror})") from error
    if not intact:
        raise Damaged(f"{path.name} fails its checksum")
