"""What one copy of a run holds at this moment. Nothing is taken on trust, since a drive can come, go and lag."""

from pathlib import Path

from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints, piece_path, serial_of
from tf2rl_ports.run.files import PARTIAL, sha256_of
from tf2rl_ports.run.folder import LOCK, SET_ASIDE, existing_record, is_event_file


def rank(checkpoint: Checkpoint | None) -> tuple[int, bool]:
    """Orders checkpoints by how much training they keep."""
    return (checkpoint.steps, checkpoint.has_pieces) if checkpoint else (-1, False)


class Copy:
    """A run folder or its mirror. A file is read again only if its size, time or inode has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.checkpoints = folder, folder / "checkpoints"
        self.claimed, self.needed_pieces = Checkpoints(folder).claimed, Checkpoints(folder).named_pieces
        self._checksums: dict[Path, tuple[tuple[int, ...], str]] = {}

    def checksum(self, path: Path) -> str | None:
        """None for a file that is not there."""
        try:
            status = path.stat()
            stamp = (status.st_size, status.st_mtime_ns, status.st_ino)
            if self._checksums.get(path, [None])[0] != stamp:
                self._checksums[path] = stamp, sha256_of(path)
        except (FileNotFoundError, NotADirectoryError):
            self.forget(path)
            return None
        return self._checksums[path][1]

    def forget(self, path: Path) -> None:
        self._checksums.pop(path, None)

    def piece(self, checksum: str) -> Path:
        return piece_path(self.checkpoints, checksum)

    def has_piece(self, checksum: str) -> bool:
        return self.checksum(self.piece(checksum)) == checksum

    def intact(self) -> list[Checkpoint]:
        """Those that a run can continue from: first the whole ones, then the others, each furthest first."""
        found = [
            Checkpoint(path, claim.manifest, all(map(self.has_piece, claim.pieces.values())))
            for path, claim in self.claimed().items()
            if claim
            and all(
                self.checksum(path / f"{part}.npz") == right
                for part, right in claim.manifest["parts"].items()
            )
        ]
        return sorted(found, key=lambda one: (one.has_pieces, one.steps, serial_of(one.path)), reverse=True)

    def head(self) -> Checkpoint | None:
        return next(iter(self.intact()), None)

    def other_files(self) -> list[str]:
        """The logs and whatever else lies beside the record, the checkpoints and their pieces."""
        apart = {path.name for path in Checkpoints(self.folder).listed()} | {"pieces"}
        names = [
            path.relative_to(self.folder)
            for path in self.folder.rglob("*")
            if path.is_file() and not path.is_symlink()
        ]
        return sorted(
            name.as_posix()
            for name in names
            if name.parts[0] not in (LOCK, SET_ASIDE, "run.json")
            and PARTIAL not in str(name)
            and not (name.parts[0] == "checkpoints" and name.parts[1] in apart)
        )

    def objection_to(self, ours: Checkpoint | None) -> str | None:
        """Why this copy does not hold the past of `ours`, which is None before a run's first checkpoint."""
        saved_steps, claims = existing_record(self.folder).get("saved_steps"), self.claimed()
        if intact := self.intact():
            furthest = max(intact, key=rank)
            if ours and ours.descends_from(intact[0]) and furthest.steps <= ours.steps:
                return None
            if ours and furthest.steps > ours.steps:
                return f"it is further along, at step {furthest.steps:,}"
            return f"it holds another history, at step {furthest.steps:,}"
        if not claims and saved_steps is None:
            return None
        if ours and self._traces_lead_to(ours, claims) and (saved_steps or 0) <= ours.steps:
            return None
        return (
            "it holds a run whose checkpoints are damaged or have not arrived, and may be of another history"
        )

    def _traces_lead_to(self, ours: Checkpoint, claims: dict[Path, Checkpoint | None]) -> bool:
        if readable := [claim for claim in claims.values() if claim]:
            return any(map(ours.descends_from, readable))
        if any(path.name == ours.path.name for path in claims):
            return True
        event_files = set(filter(is_event_file, self.other_files()))
        return event_files <= ours.progress.get("logs", {}).keys() and bool(event_files or not claims)
