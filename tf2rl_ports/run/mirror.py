"""A second copy of a run folder, on storage that outlives the machine. Neither copy is ever made worse."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path

from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run.checkpoints import Checkpoint
from tf2rl_ports.run.files import append, blocks_of, sha256_of, size_of
from tf2rl_ports.run.folder import SET_ASIDE
from tf2rl_ports.run.transfer import Copy, copy_pieces, send_pieces, transfer

DRIVE = Path("/content/gdrive")
_UPDATE_SECONDS = 10
_DRIVE_UPDATE_SECONDS = 60
_REMINDER_SECONDS = 300


def drive_mirror(out: Path) -> Path:
    """Mounts Google Drive if need be, and names the place of `out` on it."""
    # Mounting in one place would end a Drive that is mounted in the other.
    if not _mounted_drive():
        try:
            from google.colab import drive

            drive.mount(str(DRIVE))
        except ImportError as error:
            raise BadInput("--google_colab works only on Colab. Elsewhere, use --mirror DIR.") from error
        except Exception as error:
            raise BadInput(
                f"Cannot mount Drive from here ({error}). First run this in a cell: "
                "from google.colab import drive; drive.mount('/content/drive')"
            ) from error
    out, here = out.resolve(), Path.cwd().resolve()
    place = out.relative_to(here if out.is_relative_to(here) else out.anchor)
    return (_mounted_drive() or DRIVE) / "MyDrive" / "TF2_RL" / place


class Mirror:
    def __init__(self, run_folder: Path, folder: Path) -> None:
        self._local, self._mirrored = Copy(run_folder), Copy(folder)
        self._drive = next(filter(folder.absolute().is_relative_to, _mount_points()), None)
        self._updated = self._warned = -math.inf
        self._warning = ""

    @property
    def folder(self) -> Path:
        return self._mirrored.folder

    def fetch(self) -> None:
        """Before training: takes from the mirror whatever it has that is better."""
        local, mirrored = self._local, self._mirrored
        with announced(f"Fetching from the mirror, {self.folder}"):
            _repair_replay(local, mirrored)
            with contextlib.suppress(OSError):
                _repair_replay(mirrored, local)
            here, there = local.head(), mirrored.head()
            if here and there and here.descends_from(there):
                _repair_logs(local, here, mirrored, there)
            elif there and (not here or (there.steps, there.has_pieces) >= (here.steps, here.has_pieces)):
                self._fetch_run(here, there)
                return
            if here and (objection := mirrored.objection_to(here)):
                self._leave_alone(objection)

    def update_if_due(self) -> None:
        """For a run that saves every second. The last update of an attempt does not wait."""
        if time.monotonic() - self._updated >= (_DRIVE_UPDATE_SECONDS if self._drive else _UPDATE_SECONDS):
            self.update()

    def update(self) -> None:
        """A mirror that fails must not end the run, which is safe in its own folder."""
        try:
            with announced(f"Updating the mirror, {self.folder}"):
                self._update()
        except OSError as error:
            self._warn(f"was not updated ({error}). It keeps its last good copy.")
        except BadInput as error:
            self._warn(f"was left alone: {error}")
        self._updated = time.monotonic()

    def send_ahead(self, checksums: Sequence[str]) -> None:
        """Copies pieces that the next checkpoint will name. If that fails, the next update says why."""
        with contextlib.suppress(OSError, BadInput):
            self._follow_drive()
            if not self._mirrored.objection_to(head := self._local.head()):
                send_pieces(self._local, self._mirrored, head, checksums)

    def _fetch_run(self, here: Checkpoint | None, there: Checkpoint) -> None:
        local, mirrored = self._local, self._mirrored
        logger.info("Fetching the run from its mirror, %s.", self.folder)
        if (newest := mirrored.listed()[0]) not in [one.path for one in mirrored.intact() if one.has_pieces]:
            logger.warning("Checkpoint %s is damaged, or has not arrived in full.", newest)
        if here and not (there.descends_from(here) and there.has_pieces >= here.has_pieces):
            aside = local.folder / SET_ASIDE / here.path.name
            aside.mkdir(parents=True, exist_ok=True)
            _copy_all(local, Copy(aside))
            logger.warning(
                "The mirror, at step %s, cannot stand in for what %s held at step %s. That is kept in %s.",
                *(f"{there.steps:,}", local.folder, f"{here.steps:,}", aside),
            )
            transfer(mirrored, local, there, displace=True)
        else:
            _copy_all(mirrored, local)

    def _update(self) -> None:
        local = self._local
        self._follow_drive()
        _repair_replay(local, self._mirrored)
        if not (head := local.head()):
            return  # Nothing is saved yet, or the folder was deleted and the mirror is all that is left.
        if objection := self._mirrored.objection_to(head):
            self._leave_alone(objection)
        elif not head.has_pieces and any(one.has_pieces for one in self._mirrored.intact()):
            self._warn(f"was not updated: a piece of the replay in {local.folder} is damaged.")
        else:
            _copy_all(local, self._mirrored)
            if self._warning:
                logger.info("The mirror %s is up to date again.", self.folder)
                self._warning = ""
        for checksum in local.named_pieces():
            if not local.has_piece(checksum):
                local.piece(checksum).unlink(missing_ok=True)  # The next save writes it again, from memory.

    def _follow_drive(self) -> None:
        """A notebook may mount Drive again in the other place. Files in an empty mount point would block that."""
        if self._drive:
            if not (mounted := _mounted_drive()):
                raise OSError("Drive is not mounted")
            if mounted != self._drive:
                self._mirrored = Copy(mounted / self.folder.absolute().relative_to(self._drive))
                self._drive = mounted
        self.folder.parent.mkdir(parents=True, exist_ok=True)

    def _leave_alone(self, objection: str) -> None:
        self._warn(
            f"was left alone: {objection}. This attempt is saved only in {self._local.folder}. To mirror it, move "
            "that mirror away or name another; to continue the mirror's run, train into a new folder."
        )

    def _warn(self, warning: str) -> None:
        if warning != self._warning or time.monotonic() - self._warned > _REMINDER_SECONDS:
            logger.warning("The mirror %s %s", self.folder, warning)
            self._warning, self._warned = warning, time.monotonic()


def _mount_points() -> tuple[Path, Path]:
    return DRIVE.with_name("drive"), DRIVE


def _mounted_drive() -> Path | None:
    for point in _mount_points():
        with contextlib.suppress(OSError):  # A mount whose program was ended answers with an error.
            if (point / "MyDrive").is_dir():
                return point
    return None


def _copy_all(source: Copy, target: Copy) -> None:
    """A target with no checkpoint to fall back on gets the source's earlier one too."""
    intact = source.intact()
    earlier = [one for one in intact[1:] if one.has_pieces and intact[0].descends_from(one)]
    for checkpoint in [*([] if target.head() else earlier[:1]), *intact[:1]]:
        transfer(source, target, checkpoint)


def _repair_replay(damaged: Copy, other: Copy) -> None:
    """Gives one copy the pieces that its own checkpoints name, and that only the other still has."""
    pieces = [one for one in damaged.named_pieces() if not damaged.has_piece(one) and other.has_piece(one)]
    if pieces:
        logger.info("Repairing the replay in %s from %s.", damaged.folder, other.folder)
        copy_pieces(other, damaged, pieces)


def _repair_logs(local: Copy, here: Checkpoint, mirrored: Copy, there: Checkpoint) -> None:
    """Rows that the run folder has lost would otherwise go from the mirror too, at the next update."""
    for name in set(mirrored.other_files()) & there.log_sizes.keys():
        path, rows = local.folder / name, mirrored.folder / name
        present, size = size_of(path), min(there.log_sizes[name], rows.stat().st_size)
        # A log that begins otherwise was edited, and may hold rows that the mirror lacks.
        is_short = present < size <= here.log_sizes.get(name, 0)
        if is_short and (not present or sha256_of(path) == sha256_of(rows, present)):
            path.parent.mkdir(parents=True, exist_ok=True)
            append(path, blocks_of(rows, present, size))
