"""Finds a trained policy: a run's newest, its best, that of a step, or one that ships with the package."""

import dataclasses
import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf2rl_ports import user_code
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.trust import Trust
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.run import history
from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints, read_state
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.state import State
from tf2rl_ports.training.configure import StrPath, config_from_text
from tf2rl_ports.training.presets import PRETRAINED, find_pretrained
from tf2rl_ports.training.registry import port_of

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

    @classmethod
    def from_checkpoint(cls, port: str, checkpoint: Checkpoint) -> "SavedPolicy":
        config_text, state = checkpoint.progress["config"], checkpoint.read("policy")
        return cls(port, config_text, checkpoint.steps, state, checkpoint)

    def config(self, trust: Trust, bindings: Sequence[str] = (), **options: Any) -> Config:
        """`options` are those of `config_from_text`."""
        config = config_from_text(self.port, self.config_text, bindings, trust=trust, **options)
        if bindings:
            trained = config_from_text(self.port, self.config_text, trust=config.trust).settings
            config = dataclasses.replace(config, settings=config.settings.for_weights_of(trained))
        from tf2rl_ports.compute.devices import choose_devices

        choose_devices()
        return config

    def build(
        self, trust: Trust, bindings: Sequence[str] = (), agent: Any = None, **options: Any
    ) -> tuple[Config, "Policy"]:
        """With the action rule of the run's agent, or of the class `agent`."""
        options["flags"] = {**options.get("flags", {}), "agent": agent}
        config = self.config(trust, bindings, **options)
        if agent is not None or "agent" not in self.state or not (part := config.settings.agent):
            return config, self.policy_under(config, own_rule=agent is not None)
        try:
            # A stored configuration leaves the class's module unimported. The trust has covered it by now.
            if user_code.is_name(part.name):
                found = config.objects.get(part.name) or user_code.find(part.name)
                return self.build(config.trust, bindings, found, **options)
            return config, self.policy_under(config, own_rule=True)
        except user_code.Missing as error:
            raise BadInput(
                f"This run acts by a rule of its agent's own. {error} Pass that class as agent=, or the port's "
                "stock agent for the network without the rule."
            ) from error

    def policy_under(self, config: Config, *, own_rule: bool = False) -> "Policy":
        """Refuses where the user's code was edited so that the network computes something else."""
        from tf2rl_ports.compute.devices import Devices
        from tf2rl_ports.policy.policy import policy_of
        from tf2rl_ports.policy.probe import passes
        from tf2rl_ports.rl import weights
        from tf2rl_ports.training.contract import Plan, require_room

        edited, probe = " and ".join(config.edited_since(self.config_text)), self.state.get("probe")
        port, spaces = port_of(config), Spaces.from_state(self.state["spaces"])
        with config.in_gin():
            require_room(port, config.settings, Plan(spaces, {}, None))
            if own_rule:
                policy = policy_of(port.make_agent(config.settings, spaces, Devices()))
            else:
                policy = port.policy(config.settings, spaces)
            weights.load(policy.model, self.state["weights"])
            if policy.agent and "agent" in self.state:
                policy.agent.restore({**self.state["agent"], "weights": self.state["weights"]})
                policy = policy_of(policy.agent)
            if edited and probe is None:
                logger.warning(
                    "The code of %s has changed, and this run cannot tell if its network has.", edited
                )
            elif edited and probe and not passes(policy.model, probe):
                raise BadInput(
                    f"The code of {edited} has changed since this run was saved, and its network no longer gives "
                    "the saved outputs. Put the code back as it was, and give the new network another name."
                )
        policy.xla = config.settings.execution == "fast"
        return policy


def find_policy(run: StrPath, choice: Choice = None) -> SavedPolicy:
    wanted = _parsed(choice)
    if (name := os.fspath(run)).startswith(PRETRAINED):
        shipped = find_pretrained(name)
        if wanted not in ("last", "best", shipped.agent_steps):
            raise BadInput(
                f"{name} is one policy, that of step {shipped.agent_steps:,}. Leave out --checkpoint."
            )
        return SavedPolicy.from_file(read_state(shipped.path))
    folder = Path(run).expanduser()
    port = read_record(folder)["port"]
    if wanted == "last":
        return SavedPolicy.from_checkpoint(port, Checkpoints(folder).require_policy())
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


def _best(folder: Path, game: str) -> history.Kept:
    best = history.best_policies(folder)
    if not best:
        raise BadInput(
            f"{folder} has no best policy: no evaluation has kept one. Without --checkpoint, the last is taken."
        )
    if game not in best:
        choices = " or ".join(f"best:{name}" if name else "best" for name in best)
        several = " Its games are not pooled, so each has a best of its own." if len(best) > 1 else ""
        raise BadInput(f"For {folder}, give --checkpoint {choices}.{several}")
    return best[game]


def _of_step(port: str, folder: Path, step: int) -> SavedPolicy:
    best = history.best_policies(folder).values()
    kept = [row for row in history.kept_policies(folder) if row.due_at is not None or row in best]
    newest = Checkpoints(folder).newest(policy_only=True)
    if newest and newest.progress["agent_steps"] == step:
        return SavedPolicy.from_checkpoint(port, newest)
    for row in sorted(kept, key=lambda row: row.agent_steps != step):
        if step in (row.agent_steps, row.due_at):
            return SavedPolicy.from_file(history.read_kept(folder, row))
    steps = {row.agent_steps for row in kept} | ({newest.progress["agent_steps"]} if newest else set())
    nearest = sorted(sorted(steps, key=lambda each: abs(each - step))[:_STEPS_LISTED])
    more = f", and others that {history.INDEX} lists" if len(steps) > len(nearest) else ""
    raise BadInput(
        f"{folder} has no policy of step {step}. It has: {', '.join(map(str, nearest)) or 'none'}{more}. "
        "A run keeps one every N steps with --keep_policy_every N."
    )
