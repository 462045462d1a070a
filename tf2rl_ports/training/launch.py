"""`train()` and `import_checkpoint()`: each checks its request, and hands it to its port."""

import functools
import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput, Interrupted
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.run.folder import RunSummary, existing_record
from tf2rl_ports.run.mirror import drive_mirror
from tf2rl_ports.training.configure import StrPath, Target, listed, read_target
from tf2rl_ports.training.environment import with_source_rules
from tf2rl_ports.training.job import Job, own_mirror
from tf2rl_ports.training.saved import IMPORTED


def train(
    target: StrPath | type | Target,
    *,
    out: StrPath | None = None,
    seed: int | None = None,
    steps: int | None = None,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    workers: int | None = None,
    devices: int | str | None = None,
    agent: Callable[..., Any] | str | None = None,
    callbacks: Any = (),
    init_from: StrPath | None = None,
    init_checkpoint: int | str | None = None,
    stop_at_return: float | None = None,
    keep_policy_every: int | None = None,
    bindings: str | Sequence[str] = (),
    gin_file: StrPath | Sequence[StrPath] = (),
    gin_param: str | Sequence[str] = (),
    gin_params: str | Sequence[str] = (),
    mirror: StrPath | None = None,
    google_colab: bool = False,
    config: StrPath | None = None,
    job_name: str | None = None,
    task: int | None = None,
    learner: str | None = None,
    log_dir: StrPath | None = None,
    prev_log: StrPath | None = None,
    gpu_id: int | None = None,
    trust: bool = False,
    discard_replay: bool = False,
) -> RunSummary | None:
    """Trains a preset, a gin file or a port's defaults; the same call again continues the run.

    So does a run's folder as the target. A port of your own is given as its class, or as `module:Class`.
    `env` is an id, a class, a factory or an instance, and `env_kwargs` are the arguments that build it.
    `agent` is a subclass of the port's agent, and `callbacks` are instances of `Callback`.
    `init_from` is a run, or "pretrained:<preset>", whose weights a new run starts from.
    `trust` allows the code that someone else's run names to be imported and called.
    The keywords are the flags of `tf2rl-ports train`; `bindings`, `gin_param` and `gin_params` are one thing.
    Raises `BadInput` before anything is changed. On SIGINT it saves and raises `Interrupted`, which is a
    `KeyboardInterrupt`; on SIGTERM it saves and raises `SystemExit(143)`. Returns None only in a process that
    owns no run folder: an Ape-X actor, or an MPI rank other than 0.
    """
    show_notices()
    devices = checked_devices(devices)
    if mirror is not None and google_colab:
        raise BadInput("Give --mirror or --google_colab, not both: the second is a mirror on Drive.")
    bindings = [*listed(bindings), *listed(gin_param), *listed(gin_params)]
    chosen = read_target(target, gin_file, bindings, trust)
    flags: dict[str, Any] = {"seed": seed, "steps": steps, "workers": workers, "gpu_id": gpu_id}
    flags |= {"agent": agent, "stop_at_return": stop_at_return, "keep_policy_every": keep_policy_every}
    flags |= {"init_from": init_from and os.fspath(init_from), "init_checkpoint": init_checkpoint}
    flags |= {"env": env, "env_kwargs": env_kwargs}
    port = chosen.get_port(job_name=job_name, task=task, learner=learner)
    if not port.takes_roles and (job_name, task, learner) != (None, None, None):
        raise BadInput(f"{chosen.port} takes no --job_name, --task or --learner.")
    if not (where := out or prev_log or chosen.folder):
        seed = chosen.seed(config) if seed is None else seed
        where = Path(log_dir or "runs") / f"{chosen.folder_name}{'-warm' if init_from else ''}-seed{seed}"
    folder = Path(where).expanduser()
    if chosen.folder and folder.resolve() != chosen.folder.resolve():
        raise BadInput(
            f"A run continues in its own folder, so leave --out away. To repeat it in {folder}, train "
            f"{chosen.folder / 'config.gin'}; to start from its weights, use --init_from."
        )
    if google_colab:
        mirror = drive_mirror(folder)
    elif mirror is None and job_name != "actor":
        mirror = own_mirror(folder)
    copy = Path(mirror).expanduser() if mirror else None
    continued = chosen.continuing(folder, copy)
    resolved = (continued or chosen).config(flags, config)
    resolved = resolved if continued else with_source_rules(resolved)
    record = existing_record(chosen.folder) if chosen.folder else {}
    devices = devices or ("cpu" if record.get("cpu_only") else len(record.get("devices") or [None]))
    preset, hooks = chosen.preset.name if chosen.preset else None, tuple(listed(callbacks or ()))
    job = Job(resolved, preset, folder, devices, copy, job_name, task, learner, hooks, discard_replay)
    from tf2rl_ports.training.attempt import train_here

    try:
        with resolved.in_gin():
            return port.launch(job, functools.partial(train_here, port=port))
    except Interrupted as stop:
        if stop.exit_code != 128 + signal.SIGINT:
            raise SystemExit(stop.exit_code) from None
        raise


def import_checkpoint(
    target: StrPath,
    old_checkpoint: StrPath,
    out: StrPath,
    *,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    bindings: str | Sequence[str] = (),
    gin_file: StrPath | Sequence[StrPath] = (),
    trust: bool = False,
) -> RunSummary:
    """Turns a checkpoint of a TF1 original into a run folder.

    `old_checkpoint` is a folder or a prefix. The rest is as for `train`, which can continue the run in `out`.
    Raises `BadInput`, and writes nothing, unless the settings build the checkpoint's own network.
    """
    show_notices()
    source, folder = Path(old_checkpoint).expanduser(), Path(out).expanduser()
    if existing_record(folder) or Checkpoints(folder).listed():
        raise BadInput(f"{folder} already holds a run. Import into a new folder.")
    chosen = read_target(target, gin_file, bindings, trust)
    if chosen.folder:
        raise BadInput(
            f"The target is a preset, a gin file or a port. For {target}'s settings, give its config.gin."
        )
    flags = {"seed": seed, "workers": workers, "env": env, "env_kwargs": env_kwargs}
    port, config = chosen.get_port(), chosen.config({**flags, "init_from": f"{IMPORTED}{source}"})
    from tf2rl_ports.training.attempt import train_here
    from tf2rl_ports.training.tf1 import require_origins_inputs

    require_origins_inputs(config.settings, config.owner)
    with config.in_gin():
        imported = port.read_tf1(source, config.settings)
        return train_here(Job(config, chosen.preset.name if chosen.preset else None, folder), port, imported)


def checked_devices(devices: int | str | None) -> int | str | None:
    if devices in (None, "all", "cpu"):
        return devices
    if not re.fullmatch(r"[1-9]\d{0,3}", str(devices)):
        raise BadInput(f"--devices takes a number from 1, 'all' or 'cpu'; not {devices!r}.")
    return int(str(devices))
