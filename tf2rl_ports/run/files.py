"""Writes that a crash cannot tear, and that cost nobody their edits."""

import contextlib
import errno
import hashlib
import itertools
import mmap
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tf2rl_ports.errors import BadInput, RunFailure, logger

PARTIAL = ".partial"
SIGNATURE = "Written by tf2rl-ports"
"""In the metadata of a video or a picture, so that the same command may replace it."""


def partial_of(path: Path) -> Path:
    return path.with_name(path.name + PARTIAL)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on the disk."""
    try:
        with partial_of(path).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_of(path).replace(path)
    finally:
        partial_of(path).unlink(missing_ok=True)


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """`replacing`, for a file that a library writes, perhaps in several processes. An empty draft is dropped."""
    draft = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from error
    try:
        with storage_errors_named(path, "What was there is untouched."):
            yield draft
            if size_of(draft):
                append(draft, [], durably=True)
                with contextlib.suppress(OSError):  # The file may be new, or its drive have no permissions.
                    shutil.copymode(path, draft)
                draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def storage_errors_named(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO):
            raise
        raise RunFailure(f"Cannot write to {path}: {error.strerror}. {advice}") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def append(path: Path, blocks: Iterable[bytes], *, durably: bool = True) -> None:
    """All of it or nothing: a full disk must not leave half a row."""
    before = size_of(path)
    try:
        with path.open("ab") as file:
            file.writelines(blocks)
            file.flush()
            if durably:
                os.fsync(file.fileno())
    except OSError:
        if path.exists():
            os.truncate(path, before)
        raise


def keep_edited(path: Path) -> None:
    """Before a file that someone has changed is written again: copies it to a name that is free."""
    names = (path.with_stem(f"{path.stem}-edited-{number}") for number in itertools.count(1))
    copy = shutil.copy2(path, next(name for name in names if not name.exists()))
    logger.info("%s was changed since the run wrote it. That version is kept as %s.", path, copy)


def has_signature(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(SIGNATURE.encode()) >= 0
    return False


def replaceable(name: str | os.PathLike[str]) -> Path:
    """The path of an output, unless something that we did not write is there."""
    if os.path.exists(path := Path(os.path.expanduser(name))) and not has_signature(path):
        raise BadInput(f"{path} exists, and this version did not write it. Move it, or choose another name.")
    return path


def sync_folder(path: Path) -> None:
    """Makes renames in a folder survive a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def blocks_of(path: Path, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    """A part of a file, which may be too large to hold."""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(min(end - file.tell(), 2**20)):
            yield block


def sha256_of(path: Path, end: int = sys.maxsize) -> str:
    digest = hashlib.sha256()
    for block in blocks_of(path, end=end):
        digest.update(block)
    return digest.hexdigest()
