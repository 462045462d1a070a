"""The batch that an on-policy agent learns from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_ports.rl.distributions import Distribution
from tf2rl_ports.rl.transitions import require_equal_rows


class Rollout(NamedTuple):
    """T steps of E environments, as E * T rows: the first environment's steps in order, then the second's."""

    observation: Any
    action: Any
    returns: Any
    """What each value should have been. The advantage is this less the value."""
    memory: Any = ()
    """For a recurrent network, [E, S]: its state before each environment's first row."""
    first: Any = ()
    """For a recurrent network: 1 in a row that begins an episode, where the state is cleared, and else 0."""
    value: Any = ()
    """In an on-policy loop: the value of each observation when it was acted on."""
    log_probability: Any = ()
    """In an on-policy loop: that of each action when it was drawn."""
    advantage: Any = ()
    """For an agent to fill in, where it needs the whole batch for that."""
    returns_on_all_devices: Any = ()
    """Filled in where devices share out the rows."""

    @property
    def inputs(self) -> Any:
        """What the model takes."""
        return [self.observation, self.memory, self.first] if _is_given(self.memory) else self.observation

    @property
    def all_returns(self) -> Any:
        return self.returns_on_all_devices if _is_given(self.returns_on_all_devices) else self.returns

    def take(self, rows: np.ndarray) -> "Rollout":
        """Those rows. For a recurrent network they must be all the steps of some environments, in order."""
        columns = {name: column for name, column in self._asdict().items() if _is_given(column)}
        memory = columns.pop("memory", ())
        if _is_given(memory):
            steps = len(self.returns) // len(memory)
            memory = memory[rows[::steps] // steps]
        return self._replace(memory=memory, **{name: column[rows] for name, column in columns.items()})


def checked(batch: Any, distribution: Distribution, memory_size: int) -> Rollout:
    """As arrays of the types that the loss expects."""
    if not isinstance(batch, Rollout) or _is_given(batch.memory) != bool(memory_size):
        wanted = (
            "a Rollout with its `memory`" if memory_size else "Transitions, or a Rollout without `memory`"
        )
        raise ValueError(f"This agent learns from {wanted}.")
    observations = np.asarray(batch.observation)
    actions = np.asarray(batch.action, distribution.action_dtype.as_numpy_dtype)
    columns = {"observation": observations, "action": actions.reshape(-1, *distribution.action_shape)}
    for name in ("returns", "value", "log_probability", "first"):
        if name == "returns" or _is_given(getattr(batch, name)):
            columns[name] = np.asarray(getattr(batch, name), np.float32).ravel()
    if memory_size:
        rows = len(observations)
        columns.setdefault("first", np.zeros(rows, np.float32))
        batch = batch._replace(memory=np.asarray(batch.memory, np.float32).reshape(-1, memory_size))
        if rows % len(batch.memory):
            raise ValueError(f"{rows} rows are not equally many steps of {len(batch.memory)} environments.")
    require_equal_rows(columns)
    return batch._replace(**columns)


def for_devices(loss: Callable[[Any], Any], batch: Any, devices: int) -> tuple[Callable[[Any], Any], Any]:
    """A loss and a batch that give the same result when that many devices each take some of the rows."""
    if devices == 1 or not isinstance(batch, Rollout):
        return loss, batch
    whole = batch._replace(returns_on_all_devices=())
    if not _is_given(batch.memory):
        return lambda share: loss(share._replace(returns_on_all_devices=batch.returns)), whole
    environments, rows = batch.memory.shape[0], batch.returns.shape[0]
    if not environments or environments % devices:
        raise ValueError(
            f"A recurrent network needs a fixed number of environments, a multiple of {devices}."
        )
    steps = rows // environments

    def of_share(share: Rollout) -> Any:
        return loss(share._replace(memory=share.memory[::steps], returns_on_all_devices=batch.returns))

    return of_share, whole._replace(memory=tf.repeat(batch.memory, steps, axis=0))


def _is_given(column: Any) -> bool:
    return not isinstance(column, tuple) or len(column) > 0
