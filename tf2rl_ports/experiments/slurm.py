"""Trains tasks as one Slurm job array, through submitit. Nothing that a job wrote is ever unpickled."""

import contextlib
import dataclasses
import getpass
import hashlib
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput, RunFailure, import_extra, logger
from tf2rl_ports.experiments.grid import read_presets
from tf2rl_ports.experiments.local import SweepProgress, Task, run_locally, slots
from tf2rl_ports.parallel.processes import child_environment
from tf2rl_ports.parallel.stopping import signals_handled_by
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.run.files import write_text

POLL_SECONDS = 10.0
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"}
_ENDED |= {"NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
# With these, the jobs could not be found again.
_RESERVED = ("array", "clusters", "no-requeue", "parsable", "quiet", "wait", "wrap")


def sbatch_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the user's options, and that Slurm is here. True stands for an option that takes no value."""
    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise BadInput("--slurm needs Slurm's sbatch and srun on the PATH. Run this on a login node.")
    import_extra("submitit", "slurm", "--slurm")
    if not isinstance(given, Mapping):
        raise BadInput(f"slurm takes a dict of sbatch's options, as {{'time': '24:00:00'}}; not {given!r}.")
    options: dict[str, Any] = {"job-name": "tf2rl-ports", "requeue": True, "signal": "USR2@60"}
    for key, value in given.items():
        name = str(key).removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z-]+", name) or not str(value).isprintable():
            raise BadInput(f"--slurm takes a long option of sbatch, as time=60; not {f'{key}={value}'!r}.")
        if name in _RESERVED:
            raise BadInput(f"--slurm cannot take {name}: reproduce submits, requeues and follows the jobs.")
        variable = "SBATCH_TIMELIMIT" if name == "time" else f"SBATCH_{name.upper().replace('-', '_')}"
        if os.environ.get(variable, str(value)) != str(value):
            raise BadInput(f"The variable {variable} would override --slurm {name}={value}. Unset it.")
        # sbatch takes a backslash for an escape even within quotes.
        options[name] = value if value is True else str(value).replace("\\", "\\\\")
    # The task is the batch step, which only "B:" signals.
    return options | {"signal": "B:" + str(options["signal"]).removeprefix("B:")}


def run_on_slurm(tasks: Sequence[Task], out: Path, options: Mapping[str, Any], limit: int | None) -> None:
    """Submits the tasks that are not queued yet, and waits for all. Leaving early cancels nothing."""
    folder, jobs = _folder(out), {}
    states = _job_states(folder)
    for task in tasks:
        note = _read(_note(task.folder))
        if states.get(note.get("job"), "COMPLETED") not in _ENDED:
            if note["config"] != _digest(task):
                raise BadInput(f"{task.folder.name} is queued with other settings. Wait for it, or --cancel.")
            jobs[task] = note["job"]
    if jobs:
        logger.info("%d runs are queued already.", len(jobs))
    if new := [task for task in tasks if task not in jobs and not task.is_finished()]:
        jobs |= _submit(new, folder, options, limit)
    if jobs:
        logger.info("The jobs go on if this command is closed. Repeat it to watch them, or add --cancel.")
    with contextlib.closing(SweepProgress(list(jobs))) as progress:
        while jobs:
            time.sleep(POLL_SECONDS)
            try:
                states = _job_states(folder)
            except RunFailure as error:
                logger.warning("%s Trying again.", error)
                continue
            for task in [task for task, job in jobs.items() if states.get(job, "COMPLETED") in _ENDED]:
                job = jobs.pop(task)
                task.end(*_outcome(task, job, states.get(job)))
            progress.update([task for task, job in jobs.items() if states[job] == "RUNNING"])


def cancel_jobs(presets: Sequence[str], out: Path, trust: bool) -> int:
    """Cancels the jobs of these presets' runs in `out`, and returns their count."""
    folder, prefixes = _folder(out), tuple(f"{name}-" for name in read_presets(presets, trust))
    notes = [_read(path) for path in folder.glob("*.json") if path.name.startswith(prefixes)]
    states = _job_states(folder)
    jobs = [note["job"] for note in notes if states.get(note.get("job"), "COMPLETED") not in _ENDED]
    if jobs:
        _slurm("scancel", *jobs)
    for job in jobs:
        (folder / f"{job}_submitted.pkl").unlink(missing_ok=True)
    return len(jobs)


def _submit(tasks: Sequence[Task], folder: Path, options: Mapping[str, Any], limit: int | None) -> dict:
    import submitit

    if re.search(r"%[aAjt]|[\\\n]", str(folder)):
        raise BadInput(f"Slurm would rewrite the path {folder}. Choose --out without a backslash or a %.")
    folder.mkdir(mode=0o700, exist_ok=True)  # A callback's pickle may hold a key.
    executor = submitit.SlurmExecutor(folder, python=f"exec {shlex.quote(sys.executable)} -P")
    output = f"{str(folder).replace('%', '%%')}/{'%A_%a' if len(tasks) > 1 else '%j'}.log"
    executor.update_parameters(
        time=None,
        wckey=None,
        job_name=None,
        use_srun=False,
        stderr_to_stdout=True,
        array_parallelism=limit or len(tasks),
        setup=[f"export PYTHONPATH={shlex.quote(child_environment()['PYTHONPATH'])}"],
        additional_parameters={"output": output, **options},
    )
    copies = [dataclasses.replace(task, folder=task.folder.absolute()) for task in tasks]
    # A signal waits until the jobs are noted. submitit prints sbatch's message, which the error holds too.
    signals: list[int] = []
    with signals_handled_by(lambda number, frame: signals.append(number)):
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                ids = [job.job_id for job in executor.map_array(_run_task, copies)]
        except submitit.core.utils.FailedJobError as error:
            for path in folder.glob(f"{'[0-9a-f]' * 32}.pkl"):
                path.unlink()
            raise BadInput(f"Slurm refused the job: {error}") from None
        for task, job in zip(tasks, ids, strict=True):
            write_text(_note(task.folder), json.dumps({"job": job, "config": _digest(task)}))
    logger.info("Submitted %d runs as job %s.", len(ids), ids[0].partition("_")[0])
    if signals:
        signal.raise_signal(signals[0])
    return dict(zip(tasks, ids, strict=True))


def _run_task(task: Task) -> None:
    """On a node. Slurm requeues after a pre-emption, but at a time limit it only sends the warning."""
    import submitit

    show_notices()
    job, saved_steps = submitit.JobEnvironment(), task.record().get("saved_steps") or 0
    try:
        run_locally([task], slots(1, None))
    except SystemExit as stop:
        if stop.code not in (128 + signal.SIGUSR1, 128 + signal.SIGUSR2):
            raise
        if task.is_finished():
            task.end(0)
        elif (task.record().get("saved_steps") or 0) > saved_steps:
            _slurm("scontrol", "requeue", job.job_id)
            raise
        else:
            task.end(1, "it made no progress before the warning of its time limit. Raise --slurm time.")
    write_text(job.paths.folder / f"{job.job_id}.outcome", json.dumps([task.exit_code, task.cause]))
    job.paths.submitted_pickle.unlink()
    sys.exit(1 if task.exit_code else 0)


def _outcome(task: Task, job: str, state: str | None) -> tuple[int, str]:
    """The exit code and the cause. Slurm forgets a job some minutes after its end, and then gives no state."""
    if task.is_finished():
        return 0, ""
    base = _folder(task.folder.parent) / job
    if state in (None, "COMPLETED", "FAILED") and (outcome := _read(base.with_suffix(".outcome"))):
        return outcome[0], outcome[1]
    if state == "COMPLETED":  # A shared file system may show the files late.
        return 0, ""
    if state == "FAILED":  # Before it could say why, such as on a node without this Python.
        with contextlib.suppress(OSError, IndexError):
            return 1, base.with_suffix(".log").read_text(errors="replace").strip().splitlines()[-1]
    return 1, f"Slurm ended its job as {state or 'CANCELLED, or has forgotten it'}."


def _job_states(folder: Path) -> dict[Any, str]:
    """Of the jobs whose script lies in this folder. An id alone may have been given to another job since."""
    flags = ["--all", "--array", "--noheader", "--states=all", f"--user={getpass.getuser()}"]
    rows = [line.split("|", 2) for line in _slurm("squeue", *flags, "--format=%i|%T|%o").splitlines()]
    return {row[0]: row[1] for row in rows if row[-1].startswith(f"{folder}/")}


def _slurm(*command: str) -> str:
    # These variables are filters that a user sets for listings, and would hide our jobs.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, env=env, capture_output=True, check=True, errors="replace").stdout
    except FileNotFoundError:
        raise BadInput(f"Slurm's {command[0]} is not on the PATH. Run this on a login node.") from None
    except subprocess.CalledProcessError as error:
        raise RunFailure(f"{command[0]} failed: {error.stderr.strip()}") from None


def _folder(out: Path) -> Path:
    return out.expanduser().resolve() / "logs" / "slurm"


def _note(run: Path) -> Path:
    """Names the run's latest job."""
    return _folder(run.parent) / f"{run.name}.json"


def _digest(task: Task) -> str:
    return hashlib.sha256(task.config.encode()).hexdigest()


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
