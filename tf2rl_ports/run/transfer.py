"""Brings one copy of a run up to a checkpoint of another. It only adds until the new checkpoint is complete.

Nothing large is ever deleted or replaced as it is: Google Drive would keep it in its trash, against the quota.
So logs grow in place, and other files are emptied before they go.
"""

import contextlib
import errno
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run import history
from tf2rl_ports.run.checkpoints import PARTS, PIECE_NAME, Checkpoint, Checkpoints, serial_of
from tf2rl_ports.run.files import (
    PARTIAL,
    append,
    blocks_of,
    keep_edited,
    partial_of,
    sha256_of,
    size_of,
    sync_folder,
    write_text,
)
from tf2rl_ports.run.folder import (
    CONFIG_HEADER,
    LOCK,
    SET_ASIDE,
    existing_record,
    is_event_file,
    write_record,
)
from tf2rl_ports.run.logs import was_edited

_COUNTERS = {"agent_steps": 0, "env_frames": 0, "updates": 0, "train_seconds": 0.0}


class Copy(Checkpoints):
    """What a run folder or its mirror holds now. Nothing is taken on trust, since a drive can come, go and lag.

    A file is read again only if its size, time or inode has changed.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.checksums: dict[Path, tuple[tuple[int, ...], str]] = {}

    def checksum(self, path: Path) -> str:
        """Empty for a file that is not there."""
        try:
            status = path.stat()
            stamp = (status.st_size, status.st_mtime_ns, status.st_ino)
            if self.checksums.get(path, [None])[0] != stamp:
                self.checksums[path] = stamp, sha256_of(path)
        except (FileNotFoundError, NotADirectoryError):
            self.checksums.pop(path, None)
            return ""
        return self.checksums[path][1]

    def has_piece(self, checksum: str) -> bool:
        return self.checksum(self.piece(checksum)) == checksum

    def intact(self) -> list[Checkpoint]:
        """Those that a run can continue from: first those with their replay, and then the furthest first."""
        found = [
            replace(claim, has_pieces=all(map(self.has_piece, claim.pieces.values())))
            for claim in self.readable()
            if {part: self.checksum(claim.path / f"{part}.npz") for part in PARTS} == claim.manifest["parts"]
        ]
        return sorted(found, key=lambda one: (one.has_pieces, one.steps, serial_of(one.path)), reverse=True)

    def head(self) -> Checkpoint | None:
        return next(iter(self.intact()), None)

    def other_files(self) -> list[str]:
        """The logs and whatever else lies beside the record, the checkpoints and their pieces."""
        apart = {LOCK, SET_ASIDE, "run.json", "checkpoints/pieces"}
        apart |= {f"checkpoints/{path.name}" for path in self.listed()}
        files = (path for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink())
        names = sorted(path.relative_to(self.folder).as_posix() for path in files)
        complete = [name for name in names if PARTIAL not in name]
        return [name for name in complete if not any(map(Path(name).is_relative_to, apart))]

    def objection_to(self, head: Checkpoint | None) -> str | None:
        """Why this copy does not hold the past of `head`, which is None before a run's first checkpoint."""
        if intact := self.intact():
            furthest = max(one.steps for one in intact)
            if head and furthest > head.steps:
                return f"it is further along, at step {furthest:,}"
            is_past = head and head.descends_from(intact[0])
            return None if is_past else f"it holds another history, at step {furthest:,}"
        saved_steps = existing_record(self.folder).get("saved_steps")
        if not self.listed() and saved_steps is None:
            return None
        if head and self._traces_lead_to(head) and (saved_steps or 0) <= head.steps:
            return None
        return "its checkpoints are damaged or have not arrived, and may be of another history"

    def _traces_lead_to(self, head: Checkpoint) -> bool:
        if readable := self.readable():
            return any(map(head.descends_from, readable))
        if any(path.name == head.path.name for path in self.listed()):
            return True
        event_files = set(filter(is_event_file, self.other_files()))
        return event_files <= head.log_sizes.keys() and bool(event_files or not self.listed())


def transfer(source: Copy, target: Copy, head: Checkpoint, *, displace: bool = False) -> None:
    """The caller has checked that `target` holds the past of `head`; or, to `displace` it, has kept a copy."""
    send_pieces(source, target, head, head.pieces.values())
    record, earlier_record = existing_record(source.folder), existing_record(target.folder)
    # If the run ended at this checkpoint, what follows in its logs is the closing evaluation.
    at_rest = record.get("status") != "running" and record.get("agent_steps") == head.steps
    has_news = at_rest or earlier_record.get("status") != "finished"
    # The logs of a later checkpoint that is still arriving are not cut back for one that is there already.
    awaits_later = any(_is_beyond(path, claim, head) for path, claim in target.claimed().items())
    with _Staging(target) as staging:
        if head.path.name not in [present.path.name for present in target.intact()]:
            staged = staging.stage(target.directory / head.path.name)
            checksums = {f"{part}.npz": checksum for part, checksum in head.manifest["parts"].items()}
            staged.mkdir()
            for name, checksum in {**checksums, "manifest.json": head.path.name.partition("-")[2]}.items():
                _copy_checked(head.path / name, staged / name, checksum)
            sync_folder(staged)
        if staging.renames or (has_news and (displace or not awaits_later)):
            for name in source.other_files():
                if (size := _size_to_copy(source, target, head, name, at_rest, displace)) is not None:
                    staging.add_file(source.folder / name, name, size)
            if record and (record := _brought_back(record, head, at_rest)) != earlier_record:
                text = f"{json.dumps(record, indent=2)}\n"
                append(staging.stage(target.folder / "run.json"), [text.encode()])
        staging.commit(_displaced(source, target, head) if displace else [])
    _remove_the_past(source, target, head)


def send_pieces(source: Copy, target: Copy, head: Checkpoint | None, checksums: Collection[str]) -> None:
    """First makes a new folder one that commands accept, with a record that claims nothing."""
    target.folder.mkdir(exist_ok=True)
    record = existing_record(source.folder)
    if record and not existing_record(target.folder):
        write_record(target.folder, {**record, **_COUNTERS, "status": "running", "saved_steps": None})
    elif head and not record and not (target.folder / "config.gin").exists():
        write_text(target.folder / "config.gin", CONFIG_HEADER + head.progress["config"])
    (target.directory / "pieces").mkdir(parents=True, exist_ok=True)
    _remove_leftovers(target, spare=[*checksums, *source.named_pieces()])
    copy_pieces(source, target, checksums)


def copy_pieces(source: Copy, target: Copy, checksums: Iterable[str]) -> None:
    missing = [checksum for checksum in dict.fromkeys(checksums) if not target.has_piece(checksum)]
    with announced(f"Copying the replay to {target.folder}", len(missing), "pieces") as advance:
        for checksum in missing:
            target.piece(checksum).parent.mkdir(exist_ok=True)
            with _Staging(target) as staging:
                _copy_checked(source.piece(checksum), staging.stage(target.piece(checksum)), checksum)
                staging.commit()
            advance()


class _Staging(contextlib.AbstractContextManager["_Staging"]):
    """Changes that take effect together, once all of them are on the disk."""

    def __init__(self, target: Copy) -> None:
        self._target = target
        self.renames: list[Path] = []
        self._appends: dict[Path, Iterable[bytes]] = {}

    def stage(self, path: Path) -> Path:
        """Where to write what will take the place of `path`."""
        self.renames.append(path)
        _discard(partial_of(path))
        return partial_of(path)

    def add_file(self, original: Path, name: str, size: int) -> None:
        """The first `size` bytes of `original`. What the target already has of them stays in place."""
        target, path = self._target, self._target.folder / name
        present = size_of(path)
        if 0 < present <= size and target.checksum(path) == sha256_of(original, present):
            if present < size:
                self._appends[path] = blocks_of(original, present, size)
            return
        if present and (head := target.head()) and was_edited(target.folder, name, head.progress):
            keep_edited(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        append(self.stage(path), blocks_of(original, end=size))

    def commit(self, obsolete: Iterable[Path] = ()) -> None:
        # If a drive was mounted over the folder meanwhile, this is no longer the folder that was checked.
        if not all(partial_of(path).exists() for path in self.renames):
            raise OSError(errno.ESTALE, "the folder changed during the copy")
        with contextlib.ExitStack() as undo:
            for path, blocks in self._appends.items():
                undo.callback(os.truncate, path, path.stat().st_size)
                append(path, blocks)
            undo.pop_all()
        for path in obsolete:
            _discard(_retired(path))
        # Logs come before the checkpoint that counts on them, and that before the record that claims it.
        ordered = sorted(self.renames, key=lambda path: (path.name == "run.json", partial_of(path).is_dir()))
        for path in ordered:
            old = _retired(path) if path.exists() and path.name not in ("run.json", "config.gin") else None
            partial_of(path).replace(path)
            self._target.checksums.pop(path, None)
            sync_folder(path.parent)
            if old:
                _discard(old)

    def __exit__(self, *exception: object) -> None:
        for path in self.renames:
            with contextlib.suppress(OSError):
                _discard(partial_of(path))


def _size_to_copy(
    source: Copy, target: Copy, head: Checkpoint, name: str, at_rest: bool, displace: bool
) -> int | None:
    """Logs that ran on past the checkpoint are copied only as far as it counts them. None leaves a file out."""
    path, counted = source.folder / name, head.log_sizes
    if not at_rest and is_event_file(name) and name not in counted:
        return None
    if name.startswith(f"{history.FOLDER}/") and not source.checksum(path).startswith(path.stem[-16:]):
        return None  # A kept policy is named after its checksum.
    size = path.stat().st_size
    if size < counted.get(name, 0) and not displace and size_of(target.folder / name) > size:
        return None  # The source has lost rows that the target still has.
    # In an edited log, the count no longer falls between two rows.
    if not at_rest and counted.get(name, size) < size and not was_edited(source.folder, name, head.progress):
        return counted[name]
    return None if source.checksum(path) == target.checksum(target.folder / name) else size


def _brought_back(record: dict[str, Any], head: Checkpoint, at_rest: bool) -> dict[str, Any]:
    """The source's record, as it stood at the checkpoint."""
    if not at_rest:
        status = "interrupted" if record.get("status") == "finished" else record.get("status")
        counters = {name: head.progress.get(name, zero) for name, zero in _COUNTERS.items()}
        record = {**record, **counters, "status": status}
    return {**record, "saved_steps": head.steps}


def _is_beyond(path: Path, claim: Checkpoint | None, other: Checkpoint) -> bool:
    """Without its manifest, only a checkpoint's serial number tells."""
    return claim.steps > other.steps if claim else serial_of(path) > serial_of(other.path)


def _displaced(source: Copy, target: Copy, head: Checkpoint) -> list[Path]:
    """What another history wrote. Any other file at the top of the folder is the user's."""
    logs = {name for claim in target.readable() for name in claim.log_sizes}
    names = set(target.other_files()) - set(source.other_files())
    checkpoints = [path for path in target.listed() if path.name != head.path.name]
    return checkpoints + [target.folder / name for name in names if "/" in name or name in logs]


def _remove_the_past(source: Copy, target: Copy, head: Checkpoint) -> None:
    """Keeps `head` and the one before. Of another history, it removes only what is damaged and overtaken."""
    intact = target.intact()
    if head.path.name not in [one.path.name for one in intact]:
        return
    past = [one for one in intact if head.descends_from(one)]
    kept = [head, *[one for one in past if one.path.name != head.path.name][:1]]
    for path, claim in target.claimed().items():
        damaged = path not in [one.path for one in intact if one.has_pieces]
        is_overtaken = damaged and not _is_beyond(path, claim, kept[-1])
        obsolete = (claim and head.descends_from(claim)) or is_overtaken
        if obsolete and path.name not in [one.path.name for one in kept]:
            _discard(_retired(path))
    for name in filter(is_event_file, target.other_files()):
        if name not in head.log_sizes and not (source.folder / name).exists():
            _discard(target.folder / name)
    for path in history.surpassed_files(target.folder, history.named_by(past)):
        _discard(path)
    _remove_leftovers(target)


def _remove_leftovers(target: Copy, spare: Iterable[str] = ()) -> None:
    """Pieces that no checkpoint names, and what a copy that was cut short left behind."""
    leftovers = [*target.directory.glob(f"*{PARTIAL}"), *target.directory.glob(f"pieces/*{PARTIAL}")]
    if all(target.claimed().values()):
        needed = target.named_pieces() | set(spare)
        pieces = target.directory.glob("pieces/*")
        leftovers += [path for path in pieces if PIECE_NAME.fullmatch(path.name) and path.stem not in needed]
    for path in leftovers:
        _discard(path)
        target.checksums.pop(path, None)


def _retired(path: Path) -> Path:
    """Renames what is about to go, so that a crash leaves no checkpoint that looks damaged."""
    old = path.with_name(f"{path.name}.old{PARTIAL}")
    _discard(old)
    return path.rename(old)


def _discard(path: Path) -> None:
    """Deletes a file or a folder, emptying each file first unless another name shares it."""
    if path.is_dir() and not path.is_symlink():
        for entry in list(path.iterdir()):
            _discard(entry)
        path.rmdir()
        return
    with contextlib.suppress(OSError):
        if not path.is_symlink() and path.stat().st_nlink == 1:
            os.truncate(path, 0)
    path.unlink(missing_ok=True)


def _copy_checked(original: Path, path: Path, checksum: str) -> None:
    append(path, blocks_of(original))
    if not sha256_of(path).startswith(checksum):
        raise OSError(errno.EIO, f"the copy of {original.name} fails its checksum")
