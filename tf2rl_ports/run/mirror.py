"""A second copy of a run folder, on storage that outlives the machine."""

import filecmp
import logging
import shutil
from pathlib import Path

from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.files import PARTIAL, replacing
from tf2rl_ports.run.folder import LOCK

logger = logging.getLogger(__name__)

DRIVE = Path("/content/gdrive")


def drive_mirror(out: Path) -> Path:
    """Mounts Google Drive if need be, and names the place of `out` on it."""
    if not (DRIVE / "MyDrive").is_dir():
        try:
            from google.colab import drive

            drive.mount(str(DRIVE))
        except ImportError as error:
            raise BadInput("--google_colab works only on Colab. Elsewhere, use --mirror DIR.") from error
        except Exception as error:
            raise BadInput(
                f"Cannot mount Drive from here ({error}). First run this in a cell: "
                f"from google.colab import drive; drive.mount('{DRIVE}')"
            ) from error
    out, here = out.resolve(), Path.cwd().resolve()
    return DRIVE / "MyDrive" / "TF2_RL" / out.relative_to(here if out.is_relative_to(here) else out.anchor)


def copy_run(source: Path, destination: Path, *, trust_sizes: bool = False) -> None:
    """Makes `destination` hold the same run. Its old checkpoints go only once the new ones are whole.

    Checkpoint files never change, so after one full comparison an equal size shows that a file is there.
    """
    files = [
        path.relative_to(source)
        for path in source.rglob("*")
        if path.is_file()
        and not path.is_symlink()
        and path.name != LOCK
        and PARTIAL not in str(path.relative_to(source))
    ]
    for name in sorted(files, key=_copy_order):
        ours, theirs = source / name, destination / name
        unchanging = trust_sizes and name.parts[0] in ("checkpoints", "tensorboard")
        same_size = theirs.is_file() and theirs.stat().st_size == ours.stat().st_size
        if not (same_size and (unchanging or filecmp.cmp(ours, theirs, shallow=False))):
            theirs.parent.mkdir(parents=True, exist_ok=True)
            with ours.open("rb") as original, replacing(theirs) as copy:
                shutil.copyfileobj(original, copy)
    for path in Checkpoints(destination).listed():
        if not (source / path.relative_to(destination)).exists():
            shutil.rmtree(path)
    for path in [*destination.glob("checkpoints/pieces/*"), *destination.glob("tensorboard/**/events.out.*")]:
        if not (source / path.relative_to(destination)).exists():
            path.unlink()


def _copy_order(name: Path) -> tuple[int, Path]:
    """The record first, which marks the folder as a run; then each file before the manifest that needs it."""
    if name == Path("run.json"):
        return 0, name
    if name.parts[0] != "checkpoints":
        return 1, name
    return (3 if name.name == "manifest.json" else 2), name


class Mirror:
    def __init__(self, run_folder: Path, folder: Path) -> None:
        self._run_folder, self.folder = run_folder, folder
        self._compared = False

    def update(self) -> None:
        """A mirror that fails must not end the run, which is safe in its own folder."""
        if not Checkpoints(self._run_folder).listed():
            return  # Nothing is saved yet, or the folder was deleted and the mirror is all that is left.
        try:
            copy_run(self._run_folder, self.folder, trust_sizes=self._compared)
            self._compared = True
        except OSError as error:
            logger.warning(
                "The mirror %s was not updated (%s). It keeps its last good copy.", self.folder, error
            )
