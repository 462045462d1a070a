"""The run folder: whether it is ours, who may write to it, its `run.json`, and whether its run is alive."""

import contextlib
import errno
import json
import math
import os
import platform
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.run.files import PARTIAL, write_text

if sys.platform == "win32":
    import filelock
else:
    import fcntl


FORMAT = 1
CONFIG_HEADER = (
    "# The complete configuration of a tf2rl_ports run. `tf2rl-ports train config.gin` repeats it.\n"
)
LOCK = ".lock"
MACHINE = zlib.crc32(platform.node().encode())
"""Tells machines apart in `run.json`, without giving their names away."""
SET_ASIDE = "set_aside"
_HARMLESS = {LOCK, "run.json" + PARTIAL, ".DS_Store", ".ipynb_checkpoints"}
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LIVE_SECONDS = 5
"""Where there are no locks, a live run shows by rewriting its record within this time."""
SILENT_SECONDS = 60
"""A live run rewrites its record every two seconds. This decides where no lock can: see `_status`."""

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class RunSummary(os.PathLike):
    """How a run stands. It can be given wherever a run's path is wanted."""

    path: Path
    port: str
    preset: str | None
    seed: int
    status: str
    agent_steps: int
    env_frames: int
    updates: int
    train_seconds: float

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def read(cls, path: Path) -> "RunSummary":
        record = read_record(path)
        return cls(path, **{name: record[name] for name in cls.__dataclass_fields__ if name != "path"})


@dataclass(frozen=True)
class RunStatus(RunSummary):
    """`status` is that of the run's record, or else "killed" or "damaged"."""

    saved_steps: int | None = None
    """Where it would continue."""
    idle_seconds: float | None = None
    """Since its record was last written."""

    def as_dict(self) -> dict[str, Any]:
        return {**asdict(self), "path": str(self.path)}


def read_record(folder: Path) -> dict[str, Any]:
    """The contents of `run.json`."""
    if record := _parse_record(folder):
        return record
    cause = "it has no readable run.json" if folder.exists() else "it does not exist"
    raise BadInput(f"{folder} is not a run folder: {cause}.")


def write_record(folder: Path, record: dict[str, Any]) -> None:
    write_text(folder / "run.json", json.dumps({"format": FORMAT, **record}, indent=2) + "\n")


def is_event_file(name: str) -> bool:
    """Whether a path within a run folder is an event file of ours. Other writers put a host's name in theirs."""
    return bool(re.fullmatch(r"tensorboard/(.+/)?events\.out\.tfevents\.\d+\.\d{9}", name))


def check_format(version: Any, folder: Path) -> None:
    if version != FORMAT:
        raise BadInput(
            f"{folder} has run format {version}, and this version reads format {FORMAT}. Upgrade tf2rl_ports."
        )


def existing_record(folder: Path) -> dict[str, Any]:
    """The record of the run in `folder`; empty if it is free or has lost its record. Refuses other folders."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Choose another folder.")
    if not folder.exists() or {entry.name for entry in folder.iterdir()} <= _HARMLESS:
        return {}
    if record := _parse_record(folder):
        return record
    with contextlib.suppress(OSError), (folder / "config.gin").open("rb") as config:
        if config.readline(200) == CONFIG_HEADER.encode() and (folder / "checkpoints").is_dir():
            return {}
    raise BadInput(f"{folder} holds files that are not a tf2rl_ports run. Choose a new or empty folder.")


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Holds the folder for one command. The system drops the lock when its holder dies, so none goes stale."""
    with contextlib.ExitStack() as holding:
        try:
            existing_record(folder)
            created = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            _lock(folder, holding)
            (folder / f"run.json{PARTIAL}").touch()
            (folder / f"run.json{PARTIAL}").unlink()
        except OSError as error:
            raise BadInput(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
        try:
            yield
        finally:
            holding.close()
            # A command that was refused leaves nothing behind.
            with contextlib.suppress(OSError):
                if {entry.name for entry in folder.iterdir()} <= {LOCK}:
                    (folder / LOCK).unlink(missing_ok=True)
                    for path in created:
                        path.rmdir()


def is_held(folder: Path) -> bool | None:
    """Whether a live command has claimed the folder; None where locks cannot tell. Creates nothing."""
    if sys.platform == "win32":
        return None
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        return False if isinstance(error, FileNotFoundError) else None
    return False


def status(folders: Paths = "runs") -> list[RunStatus]:
    """Every run at or below `folders`, by path. Changes nothing, and needs no TensorFlow."""
    return [_status(folder) for folder in find_runs(folders, allow_none=True)]


def find_runs(paths: Paths, *, allow_none: bool = False) -> list[Path]:
    """The run folders at or below each path, once each."""
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not (path := Path(given).expanduser()).is_dir():
            raise BadInput(f"{path} is not a folder. Give run folders, or folders that hold them.")
        folders = []
        for parent, children, files in os.walk(path):
            children[:] = sorted(child for child in children if not child.startswith("."))
            if "run.json" in files:
                children.clear()
                folders.append(found.setdefault(Path(parent).resolve(), Path(parent)))
        if not (folders or allow_none):
            raise BadInput(f"{path} holds no run: there is no run.json in it or below it.")
    if not (found or allow_none):
        raise BadInput("Give at least one run folder.")
    return list(found.values())


def _status(folder: Path) -> RunStatus:
    # Before the record is read, so that a run which ends in between is not taken for killed.
    held = is_held(folder)
    try:
        record, idle = read_record(folder), max(time.time() - (folder / "run.json").stat().st_mtime, 0)
        found = RunStatus(
            folder,
            *(str(record["port"]), record.get("preset"), int(record["seed"]), str(record["status"])),
            *(int(record["agent_steps"]), int(record["env_frames"]), int(record["updates"])),
            *(float(record["train_seconds"]), record.get("saved_steps"), math.floor(idle)),
        )
    except (BadInput, KeyError, OSError, OverflowError, TypeError, ValueError) as error:
        logger.warning("Cannot read %s: %s", folder / "run.json", error)
        return RunStatus(folder, "", None, 0, "damaged", 0, 0, 0, 0.0)
    # A command that holds the folder may still be restoring, and have written no record yet.
    if held:
        return replace(found, status="running")
    # A drive may not share its locks between machines.
    lock_decides = held is False and record.get("machine", MACHINE) == MACHINE
    alive = is_held(folder) if lock_decides else idle < SILENT_SECONDS
    return replace(found, status="killed") if found.status == "running" and not alive else found


def _lock(folder: Path, holding: contextlib.ExitStack) -> None:
    in_use = BadInput(f"{folder} is in use by a live run. Stop it, or choose another folder.")
    try:
        if sys.platform == "win32":
            holding.enter_context(filelock.FileLock(folder / LOCK, timeout=0, thread_local=False))
            return
        # Not filelock: without `flock` it leaves a marker file, which outlives a job that is killed.
        file = holding.enter_context((folder / LOCK).open("ab"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.2)  # `is_held` takes the lock for an instant.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A process that the environment forked shares the lock, and may outlive the run.
        holding.callback(_unlock, file.fileno())
    except (BlockingIOError, TimeoutError):
        raise in_use from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        if (record := _parse_record(folder)).get("status") == "running":
            time.sleep(_LIVE_SECONDS)
            if _parse_record(folder) != record:
                raise in_use from None
        logger.warning("The file system of %s has no locks: do not start a second command on it.", folder)


def _unlock(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # The drive may be gone.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _parse_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, RecursionError, ValueError):
        return {}
    if not (isinstance(record, dict) and "format" in record and "port" in record):
        return {}
    check_format(record["format"], folder)
    return record
