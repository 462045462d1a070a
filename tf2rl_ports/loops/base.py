"""What a trainer asks of a loop, and what all loops share."""

import collections
import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State


class Stopped(Exception):
    """Ends long work that cannot be saved, once a signal has come."""


@dataclass
class EvaluationSchedule:
    """One evaluation falls due each time that the step count passes a multiple of `interval`, and one at the end.

    A loop evaluates at its next chance. If a signal cuts that short, it is still due when the run continues.
    """

    interval: int | None = None
    episodes: int = 0
    closing_episodes: int = 0
    repeats_at_end: bool = False
    """Whether the closing evaluation follows even a periodic one at the last step, as in DQN's origin."""
    last_eval_step: int = 0
    """The step of the last periodic evaluation; -1 forces one at the start."""
    latest: int | None = None
    """The same, if that was in this attempt."""

    def is_due(self, agent_steps: int) -> bool:
        if not (self.interval and self.episodes):
            return False
        return agent_steps // self.interval > self.last_eval_step // self.interval

    def closing_is_due(self, agent_steps: int) -> bool:
        return self.repeats_at_end or self.latest != agent_steps or self.closing_episodes > self.episodes

    def done(self, agent_steps: int) -> None:
        self.last_eval_step = self.latest = agent_steps


class Saved:
    """Saves and restores the attributes that `saved` names."""

    saved: ClassVar[tuple[str, ...]] = ()
    """Each is a plain value, a deque, a NumPy generator, or has `state` and `restore` itself."""

    def state(self) -> State:
        return {name: _state_of(getattr(self, name)) for name in self.saved}

    def restore(self, state: State) -> Any:
        for name in self.saved:
            held = getattr(self, name)
            if hasattr(held, "bit_generator"):
                held.bit_generator.state = state[name]
            elif isinstance(held, collections.deque):
                setattr(self, name, collections.deque(state[name], held.maxlen))
            elif hasattr(held, "restore"):
                held.restore(state[name])
            else:
                setattr(self, name, state.get(name))


class Loop(Saved, ABC):
    """Plays and learns. It keeps `run.agent_steps` and `run.updates` up to date."""

    trains_during_evaluation = False
    """Whether its threads go on, so that an evaluation must play a copy of the weights."""

    def __init__(self, agent: Agent, schedule: EvaluationSchedule) -> None:
        self.agent, self.schedule = agent, schedule

    @abstractmethod
    def advance(self, run: Run) -> None:
        """Does some work, and returns where a checkpoint is possible."""

    @abstractmethod
    def is_finished(self, run: Run) -> bool:
        """By the port's own rule, which `--steps` replaces."""

    def close(self) -> None:
        """Ends every environment, thread and process."""

    def running(self, run: Run) -> contextlib.AbstractContextManager[None]:
        """Surrounds all calls of `advance`."""
        return contextlib.nullcontext()

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        """Holds any threads still, for a checkpoint or an evaluation."""
        return contextlib.nullcontext()

    def may_evaluate(self, run: Run) -> bool:
        return True

    def supervise(self, run: Run) -> None:
        """Called often during an evaluation that the loop trains through."""

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        run.log({"eval/Score": evaluation.mean_return})

    def adopt_weights(self) -> None:
        """Before the first step: the agent's networks were given trained weights."""
        self.agent.reset_targets()


def _state_of(value: Any) -> Any:
    if hasattr(value, "bit_generator"):
        return value.bit_generator.state
    if isinstance(value, collections.deque):
        return list(value)
    return value.state() if hasattr(value, "restore") else value
