"""Finds a trained policy: a run's newest, its best, that of a step, or one that ships with the package."""

import dataclasses
import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tf2rl_ports.compute.gpus import choose_devices
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run import history
from tf2rl_ports.run.archive import read_state
from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.state import State
from tf2rl_ports.training import pretrained
from tf2rl_ports.training.configure import StrPath, config_from_text
from tf2rl_ports.training.registry import get_port

if TYPE_CHECKING:
    from tf2rl_ports.policy.policy import Policy

Choice = int | str | None
"""None or "last"; "best", or "best:GAME" for one of several games; or a step."""

IMPORTED = "tf1:"
"""Opens the `init_from` of a run that `import` made."""

_STEPS_LISTED = 12


@dataclass(frozen=True)
class SavedPolicy:
    port: str
    config_text: str
    agent_steps: int
    state: State
    """A checkpoint's part "policy"."""
    checkpoint: Checkpoint | None = None
    """Set if the rest of the trainer's state is there too."""

    @classmethod
    def from_file(cls, contents: State) -> "SavedPolicy":
        return cls(contents["port"], contents["config"], contents["agent_steps"], contents["policy"])

    def as_file(self) -> State:
        return {
            "port": self.port,
            "config": self.config_text,
            "agent_steps": self.agent_steps,
            "policy": self.state,
        }

    def build(self, bindings: Sequence[str] = ()) -> tuple[Config, "Policy"]:
        config = config_from_text(self.port, self.config_text, bindings)
        config.warn_of_edits(self.config_text)
        if bindings:
            trained = config_from_text(self.port, self.config_text).settings
            config = dataclasses.replace(config, settings=config.settings.for_weights_of(trained))
        port = get_port(self.port)
        from tf2rl_ports.rl import weights
        from tf2rl_ports.training import sizes
        from tf2rl_ports.training.contract import Plan

        choose_devices()
        spaces = Spaces.from_state(self.state["spaces"])
        with config.in_gin():
            sizes.require_room(port, config.settings, Plan(spaces, {}, None))
            policy = port.policy(config.settings, spaces)
        weights.restore(policy.model.variables, self.state["weights"])
        policy.xla = config.settings.execution == "fast"
        return config, policy


def find_policy(run: StrPath, choice: Choice = None) -> SavedPolicy:
    wanted = _parsed(choice)
    if (name := os.fspath(run)).startswith(pretrained.PREFIX):
        shipped = pretrained.find_pretrained(name)
        if wanted not in ("last", "best", shipped.agent_steps):
            raise BadInput(
                f"{name} is one policy, that of step {shipped.agent_steps:,}. Leave out --checkpoint."
            )
        return SavedPolicy.from_file(read_state(shipped.path, lambda key: None))
    folder = Path(run).expanduser()
    port = read_record(folder)["port"]
    if wanted == "last":
        return _of_checkpoint(port, Checkpoints(folder).require_policy())
    if isinstance(wanted, str):
        return SavedPolicy.from_file(history.read_kept(folder, _best(folder, wanted.partition(":")[2])))
    return _of_step(port, folder, wanted)


def _parsed(choice: Choice) -> int | str:
    if choice is None:
        return "last"
    if isinstance(choice, str) and re.fullmatch(r"last|best(:.+)?", choice):
        return choice
    if isinstance(choice, str) and re.fullmatch(r"\d[\d_,]*|\d+(\.\d+)?e\d", choice):
        return round(float(re.sub("[_,]", "", choice)))
    if isinstance(choice, numbers.Integral) and not isinstance(choice, bool):
        return int(choice)
    raise BadInput(f"--checkpoint takes best, last or a step; not {choice!r}.")


def _of_checkpoint(port: str, checkpoint: Checkpoint) -> SavedPolicy:
    progress = checkpoint.progress
    return SavedPolicy(
        port, progress["config"], progress["agent_steps"], checkpoint.read("policy"), checkpoint
    )


def _best(folder: Path, game: str) -> history.Kept:
    best = history.best_policies(folder)
    if not best:
        raise BadInput(
            f"{folder} has no best policy: no evaluation has kept one. Without --checkpoint, the last is taken."
        )
    if game not in best:
        choices = " or ".join(f"best:{name}" if name else "best" for name in best)
        several = " Its games are not pooled, so each has a best of its own." * (len(best) > 1)
        raise BadInput(f"For {folder}, give --checkpoint {choices}.{several}")
    return best[game]


def _of_step(port: str, folder: Path, step: int) -> SavedPolicy:
    best = history.best_policies(folder).values()
    kept = [row for row in history.kept_policies(folder) if row.due_at is not None or row in best]
    newest = Checkpoints(folder).newest(policy_only=True)
    if newest and newest.progress["agent_steps"] == step:
        return _of_checkpoint(port, newest)
    for row in sorted(kept, key=lambda row: row.agent_steps != step):
        if step in (row.agent_steps, row.due_at):
            return SavedPolicy.from_file(history.read_kept(folder, row))
    steps = {row.agent_steps for row in kept} | ({newest.progress["agent_steps"]} if newest else set())
    nearest = sorted(sorted(steps, key=lambda each: abs(each - step))[:_STEPS_LISTED])
    more = f", and others that {history.INDEX} lists" * (len(steps) > len(nearest))
    raise BadInput(
        f"{folder} has no policy of step {step}. It has: {', '.join(map(str, nearest)) or 'none'}{more}. "
        "A run keeps one every N steps with --keep_policy_every N."
    )
