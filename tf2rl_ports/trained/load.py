"""Loads the policy of a run folder. It needs neither the replay nor the environment."""

from typing import TYPE_CHECKING, Any

from tf2rl_ports.config.trust import Trust
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.training.configure import StrPath
from tf2rl_ports.training.saved import Choice, find_policy

if TYPE_CHECKING:
    from tf2rl_ports.policy.policy import Policy


def load(run: StrPath, *, checkpoint: Choice = None, agent: Any = None, trust: bool = False) -> "Policy":
    """`policy.act(observation)` gives an action, and `policy.model` is its Keras model.

    `run` is a run folder or "pretrained:<preset>". `checkpoint` is "best" or a step; by default the newest.
    `agent` is the run's subclass, if it has an action rule of its own and cannot be imported.
    `trust` allows the code that someone else's run names to be imported and called.
    """
    show_notices()
    return find_policy(run, checkpoint).build(Trust(trust), agent=agent)[1]
