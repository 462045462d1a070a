"""The origin's files and tags."""

import ast
import pprint
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

import tf2rl_ports
from tf2rl_ports.agents.base import Agent
from tf2rl_ports.run.files import write_text
from tf2rl_ports.run.run import Run

_LOG_EVERY_UPDATES = 50


def begin(run: Run) -> Any:
    """Returns `scores.csv`."""
    if not (path := run.folder / "hyper_parameters.txt").exists():
        write_text(path, _hyper_parameters(run))
    return run.logs.file("scores.csv", "Episode,Score")


def log_update(run: Run, scope: str, number: int, agent: Agent, metrics: dict[str, float]) -> None:
    """Against the origin's T, which starts at 1."""
    if number % _LOG_EVERY_UPDATES == 0:
        tags = {f"{scope}/Loss": metrics["loss"]}
        if (values := agent.latest.get("value")) is not None:
            tags[f"{scope}/MaxAbsValue"] = np.abs(values).max()
        run.log(tags | metrics, run.agent_steps + 1)
    if number == 0 and (graph := agent.execute.graph_of_update()):
        run.board.event(graph_def=graph)


def _hyper_parameters(run: Run) -> str:
    values = {"log_dir": str(run.folder), "git_description": _git_description()}
    for name, text in run.config.bindings().items():
        try:
            value = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            value = text  # A reference to a part.
        values[name.removeprefix(f"{run.config.owner}.")] = value
    return pprint.pformat(values) + "\n"


def _git_description() -> str:
    """The commit of a checkout; the version of an installed package."""
    root = Path(tf2rl_ports.__file__).parent.parent
    try:
        command = ["git", "--git-dir", str(root / ".git"), "describe", "--always"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return tf2rl_ports.__version__
