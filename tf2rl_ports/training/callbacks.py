"""Hooks by which a program watches and steers a run."""

import collections
from collections.abc import Sequence

from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.run.run import Episode, Run
from tf2rl_ports.state import State
from tf2rl_ports.state.attributes import Attributes


class Callback:
    """Override any of these. All are called in the thread that called `train`, in the process that owns the run.

    If one raises, the run is saved first, and then fails with that error. Plain attributes are saved with the run.
    """

    def on_start(self, run: Run) -> None:
        """Before the first step of each attempt. `run.resumed` tells a continued run from a new one."""

    def on_episode(self, run: Run, episode: Episode) -> None:
        """For each row of `episodes.csv`, at the next point where the run could be saved."""

    def on_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        """After each periodic evaluation, and after the closing one."""

    def on_checkpoint(self, run: Run) -> None:
        """After each checkpoint."""

    def on_end(self, run: Run) -> None:
        """After the last checkpoint of an attempt, whether it finished or a signal stopped it."""


class Callbacks:
    """Those of one attempt. Each takes the state of the saved one of the same class, if there is one."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.all, self._attributes = callbacks, dict[str, Attributes]()
        seen: collections.Counter[str] = collections.Counter()
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise BadInput(
                    f"A callback must be an instance of a subclass of tf2rl_ports.Callback, not {callback!r}."
                )
            seen[name := type(callback).__name__] += 1
            self._attributes[f"{name} {seen[name]}"] = Attributes(callback)
        self._absent: State = {}

    def state(self) -> State:
        changed = {name: state for name, each in self._attributes.items() if (state := each.state())}
        return {**self._absent, **changed}

    def restore(self, state: State) -> None:
        self._absent = {name: saved for name, saved in state.items() if name not in self._attributes}
        for name in state.keys() & self._attributes.keys():
            self._attributes[name].restore(state[name])
