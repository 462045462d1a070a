"""Checkpoints: atomic, checksummed, and with the one before always kept.

checkpoints/<serial>-<checksum of its manifest>/{manifest.json, policy.npz, state.npz}
checkpoints/pieces/<checksum>.npz
"""

import functools
import hashlib
import io
import json
import logging
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.archive import read_arrays, read_state, write_arrays, write_state
from tf2rl_ports.run.files import PARTIAL, replacing, sha256_of, sync_folder, write_text
from tf2rl_ports.run.folder import FORMAT, check_format
from tf2rl_ports.state import Piece, State

logger = logging.getLogger(__name__)

_NAME = re.compile(r"(\d{6,})-([0-9a-f]{16})")
_PIECE = re.compile(r"[0-9a-f]{64}\.npz")


class _Damaged(Exception):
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

    def read(self, part: str) -> State:
        """The part "policy" or "state"."""
        return read_state(self.path / f"{part}.npz", self._piece)

    def _piece(self, key: str) -> Piece | None:
        if not self.has_pieces:
            return None
        return Piece(key, functools.partial(read_arrays, _piece_path(self.path.parent, self.pieces[key])))


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"
        self._base: Checkpoint | None = None

    def listed(self) -> list[Path]:
        """Newest first, damaged or not."""
        entries = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted((entry for entry in entries if _NAME.fullmatch(entry.name)), key=_serial, reverse=True)

    def newest(self, *, policy_only: bool = False) -> Checkpoint | None:
        """The newest intact checkpoint, on which the next one will build; warns of those that it passes over.

        Two checkpoints share their older pieces. If one of those is damaged, the last resort is a checkpoint
        without any: the replay is lost, and everything else is kept.
        """
        without_pieces = None
        for path in self.listed():
            try:
                manifest = _verified_manifest(path)
                for part in ["policy"] if policy_only else ["policy", "state"]:
                    _verify(path / f"{part}.npz", manifest["parts"][part])
                without_pieces = without_pieces or Checkpoint(path, manifest, has_pieces=False)
                for checksum in () if policy_only else manifest["pieces"].values():
                    _verify(_piece_path(self.folder, checksum), checksum)
            except _Damaged as damage:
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

    def mend_pieces_from(self, other: "Checkpoints") -> None:
        """Copies each intact piece of `other` that is missing or damaged here."""
        for theirs in other.folder.glob("pieces/*.npz"):
            ours = _piece_path(self.folder, theirs.stem)
            if not (ours.exists() and sha256_of(ours) == ours.stem) and sha256_of(theirs) == theirs.stem:
                ours.parent.mkdir(exist_ok=True)
                with replacing(ours) as file:
                    file.write(theirs.read_bytes())

    def save(self, progress: State, policy: State, state: State) -> Checkpoint:
        staging = self.folder / f"next{PARTIAL}"
        shutil.rmtree(staging, ignore_errors=True)
        (self.folder / "pieces").mkdir(parents=True, exist_ok=True)
        staging.mkdir()
        try:
            manifest: dict[str, Any] = {"format": FORMAT, "progress": progress, "parts": {}, "pieces": {}}
            for part, contents in (("policy", policy), ("state", state)):
                with replacing(staging / f"{part}.npz") as file:
                    write_state(file, contents, functools.partial(self._store, manifest["pieces"]))
                manifest["parts"][part] = sha256_of(staging / f"{part}.npz")
            write_text(staging / "manifest.json", json.dumps(manifest, indent=1))
            sync_folder(self.folder / "pieces")
            sync_folder(staging)
            serial = max(map(_serial, self.listed()), default=0) + 1
            path = staging.rename(self.folder / f"{serial:06d}-{sha256_of(staging / 'manifest.json')[:16]}")
            sync_folder(self.folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        previous, self._base = self._base, Checkpoint(path, manifest)
        self._keep_only([self._base, previous] if previous else [self._base])
        return self._base

    def _store(self, checksums: dict[str, str], piece: Piece) -> None:
        checksum = self._base.pieces.get(piece.key) if self._base else None
        if checksum is None or not _piece_path(self.folder, checksum).exists():
            packed = io.BytesIO()
            write_arrays(packed, piece.read(), compress=True)
            checksum = hashlib.sha256(packed.getbuffer()).hexdigest()
            with replacing(_piece_path(self.folder, checksum)) as file:
                file.write(packed.getbuffer())
        checksums[piece.key] = checksum

    def _keep_only(self, kept: list[Checkpoint]) -> None:
        for path in set(self.listed()) - {checkpoint.path for checkpoint in kept}:
            shutil.rmtree(path, ignore_errors=True)
        needed = {checksum for checkpoint in kept for checksum in checkpoint.manifest["pieces"].values()}
        for path in (self.folder / "pieces").iterdir():
            if _PIECE.match(path.name) and path.stem not in needed:
                path.unlink()


def _serial(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _piece_path(folder: Path, checksum: str) -> Path:
    return folder / "pieces" / f"{checksum}.npz"


def _verified_manifest(path: Path) -> dict[str, Any]:
    _verify(path / "manifest.json", path.name.partition("-")[2])
    manifest = json.loads((path / "manifest.json").read_bytes())
    check_format(manifest["format"], path.parent.parent)
    return manifest


def _verify(path: Path, checksum: str) -> None:
    try:
        intact = sha256_of(path).startswith(checksum)
    except OSError as error:
        raise _Damaged(f"{path.name} cannot be read ({error.strerror})") from error
    if not intact:
        raise _Damaged(f"{path.name} fails its checksum")
