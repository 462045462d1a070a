"""One `train` command with its configuration resolved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf2rl_ports.config.resolved import Config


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
