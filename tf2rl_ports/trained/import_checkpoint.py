"""Turns a checkpoint of a TF1 original into a run folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.run.folder import RunSummary, existing_record
from tf2rl_ports.training.configure import StrPath, read_target
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.saved import IMPORTED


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
    """`old_checkpoint` is a folder or a prefix. The rest is as for `train`, which can continue the run in `out`.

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
