"""Brings one copy of a run up to a checkpoint of another. It only adds until the new checkpoint is whole.

Nothing large is ever deleted or replaced as it is: Google Drive would keep it in its trash, against the quota.
So logs grow in place, and other files are emptied before they go.
"""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run import history
from tf2rl_ports.run.checkpoints import PIECE_NAME, Checkpoint, serial_of
from tf2rl_ports.run.copies import Copy
from tf2rl_ports.run.files import PARTIAL, blocks_of, keep_edited, sha256_of, size_of, sync_folder, write_text
from tf2rl_ports.run.folder import CONFIG_HEADER, existing_record, is_event_file, write_record
from tf2rl_ports.run.logs import was_edited

_COUNTERS = {"agent_steps": 0, "env_frames": 0, "updates": 0, "train_seconds": 0.0}
_PARTS = ("policy.npz", "state.npz", "manifest.json")


def transfer(source: Copy, target: Copy, head: Checkpoint, *, displace: bool = False) -> None:
    """The caller has checked that `target` holds the past of `head`; or, to `displace` it, has kept a copy."""
    mark_as_run(source, target, head)
    remove_leftovers(target, spare=head.pieces.values())
    copy_pieces(source, target, head.pieces.values())
    with _Staging(target) as staging:
        staging.add_checkpoint(head)
        record = _record_of(source, head)
        has_news = existing_record(target.folder).get("status") != "finished" or _at_rest(source, head)
        # The logs of a later checkpoint that is still arriving are not cut back for one that is there already.
        awaits_later = any(
            claim.steps > head.steps if claim else serial_of(path) > serial_of(head.path)
            for path, claim in target.claimed().items()
        )
        if staging.renames or (has_news and (displace or not awaits_later)):
            _stage_files(source, staging, head, displace)
            if record and record != existing_record(target.folder):
                staging.add_new(target.folder / "run.json", [f"{json.dumps(record, indent=2)}\n".encode()])
        staging.commit(_displaced(source, target, head) if displace else [])
    _remove_the_past(source, target, head)


def mark_as_run(source: Copy, target: Copy, head: Checkpoint | None) -> None:
    """Makes a new folder one that commands accept, with a record that claims nothing."""
    target.folder.mkdir(exist_ok=True)
    record = existing_record(source.folder)
    if record and not existing_record(target.folder):
        write_record(target.folder, {**record, **_COUNTERS, "status": "running", "saved_steps": None})
    elif head and not record and not (target.folder / "config.gin").exists():
        write_text(target.folder / "config.gin", CONFIG_HEADER + head.progress["config"])
    (target.checkpoints / "pieces").mkdir(parents=True, exist_ok=True)


def copy_pieces(source: Copy, target: Copy, checksums: Iterable[str]) -> None:
    missing = [checksum for checksum in dict.fromkeys(checksums) if not target.has_piece(checksum)]
    with announced(f"Copying the replay to {target.folder}", len(missing), "pieces") as advance:
        for checksum in missing:
            target.piece(checksum).parent.mkdir(exist_ok=True)
            with _Staging(target) as staging:
                staging.add_copy(source.piece(checksum), target.piece(checksum), checksum)
                staging.commit()
            advance()


def discard(path: Path) -> None:
    """Deletes a file or a folder, emptying each file first unless another name shares it."""
    for file in [*path.rglob("*")] if path.is_dir() and not path.is_symlink() else [path]:
        with contextlib.suppress(OSError):
            if file.is_file() and not file.is_symlink() and file.stat().st_nlink == 1:
                os.truncate(file, 0)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class _Staging(contextlib.AbstractContextManager["_Staging"]):
    """Changes that take effect together, once all of them are on the disk."""

    def __init__(self, target: Copy) -> None:
        self.target = target
        self.renames: list[Path] = []
        self._appends: dict[Path, Iterable[bytes]] = {}

    def add_copy(self, original: Path, path: Path, checksum: str) -> None:
        _copy_checked(original, self._stage(path), checksum)

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        path = self.target.checkpoints / checkpoint.path.name
        if path in [present.path for present in self.target.intact()]:
            return
        staged = self._stage(path)
        staged.mkdir()
        checksums = {"manifest": path.name.partition("-")[2], **checkpoint.manifest["parts"]}
        for name in _PARTS:
            _copy_checked(checkpoint.path / name, staged / name, checksums[Path(name).stem])
        sync_folder(staged)

    def add_file(self, original: Path, name: str, size: int) -> None:
        """The first `size` bytes of `original`. What the target already has of them stays in place."""
        path = self.target.folder / name
        present = size_of(path)
        if 0 < present <= size and self.target.checksum(path) == sha256_of(original, present):
            if present < size:
                self._appends[path] = blocks_of(original, present, size)
        else:
            if (
                present
                and (head := self.target.head())
                and was_edited(self.target.folder, name, head.progress)
            ):
                keep_edited(path)
            self.add_new(path, blocks_of(original, end=size))

    def add_new(self, path: Path, blocks: Iterable[bytes]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        _append(self._stage(path), blocks)

    def commit(self, obsolete: Iterable[Path] = ()) -> None:
        # If a drive was mounted over the folder meanwhile, this is no longer the folder that was checked.
        if not all(_staged(path).exists() for path in self.renames):
            raise OSError(errno.ESTALE, "the folder changed during the copy")
        with contextlib.ExitStack() as undo:
            for path, blocks in self._appends.items():
                undo.callback(os.truncate, path, path.stat().st_size)
                _append(path, blocks)
            undo.pop_all()
        for path in obsolete:
            _retire(path)
        # Logs come before the checkpoint that counts on them, and that before the record that claims it.
        for path in sorted(self.renames, key=lambda path: (path.name == "run.json", _staged(path).is_dir())):
            old = path.with_name(f"{path.name}.old{PARTIAL}")
            if path.exists() and path.name not in ("run.json", "config.gin"):
                discard(old)
                path.rename(old)
            _staged(path).replace(path)
            self.target.forget(path)
            sync_folder(path.parent)
            discard(old)

    def __exit__(self, *exception: object) -> None:
        for path in self.renames:
            with contextlib.suppress(OSError):
                discard(_staged(path))

    def _stage(self, path: Path) -> Path:
        self.renames.append(path)
        discard(_staged(path))
        return _staged(path)


def _stage_files(source: Copy, staging: _Staging, head: Checkpoint, displace: bool) -> None:
    """Logs that ran on past the checkpoint are copied only as far as it counts them."""
    counted, whole = head.progress.get("logs", {}), _at_rest(source, head)
    for name in source.other_files():
        ours, theirs = source.folder / name, staging.target.folder / name
        if not whole and is_event_file(name) and name not in counted:
            continue
        if name.startswith(f"{history.FOLDER}/") and not (source.checksum(ours) or "").startswith(
            ours.stem[-16:]
        ):
            continue  # A kept policy is named after its checksum.
        size = ours.stat().st_size
        if size < counted.get(name, 0) and not displace and size_of(theirs) > size:
            continue  # The source has lost rows that the target still has.
        wanted = size if whole else min(size, counted.get(name, size))
        if wanted < size and was_edited(source.folder, name, head.progress):
            wanted = size  # The count no longer falls between two of its rows.
        if wanted < size or source.checksum(ours) != staging.target.checksum(theirs):
            staging.add_file(ours, name, wanted)


def _at_rest(source: Copy, head: Checkpoint) -> bool:
    """Whether the run ended at this checkpoint, so that what follows in its logs is the closing evaluation."""
    record = existing_record(source.folder)
    return record.get("status") != "running" and record.get("agent_steps") == head.steps


def _record_of(source: Copy, head: Checkpoint) -> dict[str, Any]:
    """The source's record, brought back to the checkpoint."""
    record = existing_record(source.folder)
    if not record or _at_rest(source, head):
        return record and {**record, "saved_steps": head.steps}
    status = "interrupted" if record.get("status") == "finished" else record.get("status")
    counters = {name: head.progress.get(name, zero) for name, zero in _COUNTERS.items()}
    return {**record, **counters, "status": status, "saved_steps": head.steps}


def _displaced(source: Copy, target: Copy, head: Checkpoint) -> list[Path]:
    """What another history wrote. Any other file at the top of the folder is the user's."""
    claims = target.claimed()
    logs = {name for claim in claims.values() if claim for name in claim.progress.get("logs", {})}
    names = set(target.other_files()) - set(source.other_files())
    return [
        *(path for path in claims if path.name != head.path.name),
        *(target.folder / name for name in names if "/" in name or name in logs),
    ]


def _remove_the_past(source: Copy, target: Copy, head: Checkpoint) -> None:
    """Keeps `head` and the one before. Of another history, it removes only what is damaged and overtaken."""
    intact = target.intact()
    if head.path.name not in [one.path.name for one in intact]:
        return
    earlier = [one for one in intact if one.path.name != head.path.name and head.descends_from(one)]
    kept, policies = (
        [head, *earlier[:1]],
        history.named_by([one for one in intact if head.descends_from(one)]),
    )
    for path, claim in target.claimed().items():
        if path.name in [one.path.name for one in kept]:
            continue
        damaged = path not in [one.path for one in intact if one.has_pieces]
        overtaken = claim.steps <= kept[-1].steps if claim else serial_of(path) <= serial_of(kept[-1].path)
        if (claim and head.descends_from(claim)) or (damaged and overtaken):
            _retire(path)
    counted = head.progress.get("logs", {})
    for name in filter(is_event_file, target.other_files()):
        if name not in counted and not (source.folder / name).exists():
            discard(target.folder / name)
    for path in history.surpassed_files(target.folder, policies):
        discard(path)
    remove_leftovers(target)


def remove_leftovers(target: Copy, spare: Iterable[str] = ()) -> None:
    """Pieces that no checkpoint names, and what a copy that was cut short left behind."""
    leftovers = [*target.checkpoints.glob(f"*{PARTIAL}"), *target.checkpoints.glob(f"pieces/*{PARTIAL}")]
    if all(target.claimed().values()):
        needed = target.needed_pieces() | set(spare)
        pieces = target.checkpoints.glob("pieces/*")
        leftovers += [path for path in pieces if PIECE_NAME.fullmatch(path.name) and path.stem not in needed]
    for path in leftovers:
        discard(path)
        target.forget(path)


def _retire(path: Path) -> None:
    """Renames first, so that a crash leaves no checkpoint that looks damaged."""
    old = path.with_name(f"{path.name}.old{PARTIAL}")
    discard(old)
    discard(path.rename(old))


def _staged(path: Path) -> Path:
    return path.with_name(path.name + PARTIAL)


def _append(path: Path, blocks: Iterable[bytes]) -> None:
    with path.open("ab") as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def _copy_checked(original: Path, path: Path, checksum: str) -> None:
    with original.open("rb") as reading, path.open("wb") as writing:
        shutil.copyfileobj(reading, writing)
        writing.flush()
        os.fsync(writing.fileno())
    if not sha256_of(path).startswith(checksum):
        raise OSError(errno.EIO, f"the copy of {original.name} fails its checksum")
