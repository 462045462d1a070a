"""One `train` command, resolved, and where it starts from: nothing, its own folder, or its mirror."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf2rl_ports.config.resolved import Config, differences
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints
from tf2rl_ports.run.folder import existing_record, read_record
from tf2rl_ports.run.mirror import Mirror
from tf2rl_ports.training.configure import config_from_text, stored_text
from tf2rl_ports.training.saved import SavedPolicy
from tf2rl_ports.user_code.signatures import is_signed, signature


@dataclass(frozen=True)
class Job:
    config: Config
    preset: str | None
    out: Path
    devices: int | str = 1
    mirror: Path | None = None
    job_name: str | None = None
    task: int | None = None
    learner: str | None = None
    callbacks: tuple[Any, ...] = ()
    """Those given from Python. The settings have those from gin."""
    discard_replay: bool = False


def starting_point(job: Job, checkpoints: Checkpoints, mirror: Mirror | None) -> Checkpoint | None:
    """The checkpoint to continue from, fetched from the mirror if that is further along; None for a new run."""
    folders = [job.out, job.mirror] if job.mirror else [job.out]
    for folder in folders:
        _require_same_run(job, folder)
    if mirror:
        mirror.fetch()
    checkpoint = checkpoints.newest()
    for folder in [] if checkpoint else folders:
        if Checkpoints(folder).listed() or existing_record(folder).get("saved_steps") is not None:
            raise BadInput(
                f"{folder} holds a run, but no intact checkpoint to continue from. Nothing was changed. Restore "
                "its checkpoints from a copy, or start again in another folder."
            )
    if checkpoint and not checkpoint.has_pieces and not job.discard_replay:
        raise BadInput(
            f"The replay in {job.out} is damaged or missing. Nothing was changed. Restore checkpoints/pieces from a "
            "copy, or add --discard_replay to go on with an empty replay, unlike an unbroken run."
        )
    if checkpoint and (edited := job.config.edited_since(checkpoint.progress["config"])):
        SavedPolicy.from_checkpoint(job.config.port, checkpoint).policy_under(job.config)
        logger.info("Continuing with the edited code of %s.", " and ".join(edited))
    return checkpoint


def mirror_record(job: Job) -> dict[str, str]:
    """For `run.json`. The signature covers the folder too, so that a copy of the run leaves the mirror alone."""
    if not job.mirror:
        return {}
    mirror = str(job.mirror.resolve())
    return {"mirror": mirror, "mirror_signature": signature(f"{job.out.resolve()}\0{mirror}")}


def own_mirror(folder: Path) -> Path | None:
    """The mirror that this user last gave for this folder."""
    try:
        record = read_record(folder)
    except BadInput:
        return None
    if not (mirror := record.get("mirror")) or mirror == str(folder.resolve()):
        return None
    if not is_signed(f"{folder.resolve()}\0{mirror}", record.get("mirror_signature")):
        logger.warning(
            "This run names the mirror %s, but not by your command here. To use it, give --mirror.", mirror
        )
        return None
    if not Path(mirror).is_dir():
        raise BadInput(f"This run's mirror {mirror} is not there. Mount it, or give --mirror: '' for none.")
    return Path(mirror)


def _require_same_run(job: Job, folder: Path) -> None:
    port = existing_record(folder).get("port", job.config.port)
    if port != job.config.port:
        raise BadInput(f"{folder} holds a run of {port}, not of {job.config.port}. Choose another folder.")
    if (stored := stored_text(folder)) is None:
        return
    then, now = config_from_text(port, stored, objects=job.config.objects, trust=job.config.trust), job.config
    if lines := differences(then.fixed_bindings(), now.fixed_bindings(), "in the run", "now"):
        if then.settings.agent and not now.settings.agent:
            lines += f"\nIt needs {then.settings.agent.name}: from Python, pass that class as agent=."
        raise BadInput(
            f"{folder} holds a run with other settings. `tf2rl-ports train {shlex.quote(str(folder))}` continues it "
            f"with its own; for a new run, choose another folder.{lines}"
        )
