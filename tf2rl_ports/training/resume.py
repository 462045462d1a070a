"""Decides where a job starts from: nothing, its own folder, or its mirror. Refuses another run's folder."""

import logging
import shlex
from pathlib import Path

from tf2rl_ports.config.resolved import differences
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints
from tf2rl_ports.run.folder import existing_record
from tf2rl_ports.run.mirror import Mirror
from tf2rl_ports.training.configure import config_from_text
from tf2rl_ports.training.job import Job

logger = logging.getLogger(__name__)


def starting_point(job: Job, checkpoints: Checkpoints, mirror: Mirror | None = None) -> Checkpoint | None:
    """The checkpoint to continue from, fetched from the mirror if that is further along; None for a new run."""
    checkpoint = checkpoints.newest()
    _require_same_run(job, job.out, checkpoint)
    if job.mirror:
        mirror = mirror or Mirror(job.out, job.mirror)
        _require_same_run(job, job.mirror, mirror.furthest())
        if mirror.fetch():
            checkpoint = checkpoints.newest()
    for folder in [] if checkpoint else filter(None, (job.out, job.mirror)):
        if Checkpoints(folder).listed() or _had_saved(folder):
            raise BadInput(
                f"{folder} holds a run, but no intact checkpoint to continue from. Nothing was changed. Restore "
                "its checkpoints from a copy, or start again in another folder."
            )
    if checkpoint and not checkpoint.has_pieces:
        logger.warning(
            "No checkpoint has its whole replay. Continuing with everything else and an empty replay: "
            "this run will differ from an unbroken one."
        )
    return checkpoint


def _had_saved(folder: Path) -> bool:
    return existing_record(folder).get("saved_steps") is not None


def _require_same_run(job: Job, folder: Path, checkpoint: Checkpoint | None) -> None:
    port = existing_record(folder).get("port", job.config.port)
    if port != job.config.port:
        raise BadInput(f"{folder} holds a run of {port}, not of {job.config.port}. Choose another folder.")
    # The checkpoint's copy is the one that counts, since `config.gin` may have been edited.
    if checkpoint:
        stored = checkpoint.progress["config"]
    elif (folder / "config.gin").exists():
        stored = read_config_text(folder / "config.gin")
    else:
        return
    then, now = config_from_text(port, stored, objects=job.config.objects), job.config
    if lines := differences(then.fixed_bindings(), now.fixed_bindings(), "in the run", "now"):
        if then.settings.agent and not now.settings.agent:
            lines += (
                f"\nIt needs its agent, {then.settings.agent.name}: from Python, pass that class as agent=."
            )
        raise BadInput(
            f"{folder} holds a run with other settings. `tf2rl-ports train {shlex.quote(str(folder))}` continues it "
            f"with its own; for a new run, choose another folder.{lines}"
        )
    if folder == job.out or not (job.out / "config.gin").exists():
        now.warn_of_edits(stored)
