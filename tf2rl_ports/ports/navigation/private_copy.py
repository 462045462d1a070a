"""How plain workers share one model, as in the origin: each computes on a copy, and updates without a lock."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.ports.navigation.networks import Network, variables_of
from tf2rl_ports.rl.optimizers import Optimizer


class SharedOptimizer(Optimizer):
    """Takes the gradients of a worker's `variables`, and steps their `originals` through the global optimizer.

    So a tensor has one mean square for all workers, and an update leaves the heads of other scenes alone.
    """

    def __init__(
        self, variables: Sequence[tf.Variable], originals: list[tf.Variable], shared: Optimizer
    ) -> None:
        super().__init__(variables)
        self._originals, self._shared = originals, shared

    def apply(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        variables: Sequence[tf.Variable] | None = None,
    ) -> None:
        steps = self._steps(gradients, variables)
        if steps:  # else every layer of this scene is frozen
            self._shared.apply(
                [step[0] for step in steps], learning_rate, [self._originals[step[1]] for step in steps]
            )


class PrivateCopy:
    """Ties a worker's agent, built on `copy`, to the global agent, built alike on `network`.

    Whatever one of its optimizers trains is global: the trunk, the scene's head, and what a subclass adds.
    """

    def __init__(self, agent: Agent, copy: Network, global_agent: Agent, network: Network, head: int) -> None:
        self._agent = agent
        self._copies, self._originals = variables_of(copy.layers_of(0)), variables_of(network.layers_of(head))
        for name, optimizer in list(vars(agent).items()):
            if isinstance(optimizer, Optimizer):
                setattr(agent, name, self._tied(optimizer, getattr(global_agent, name), copy, network))

    @contextlib.contextmanager
    def synchronized(self) -> Iterator[None]:
        self._agent.execute(self._copy_weights, xla=False)
        yield

    def _copy_weights(self) -> None:
        for copy, original in zip(self._copies, self._originals, strict=True):
            copy.assign(original)

    def _tied(self, own: Optimizer, shared: Optimizer, copy: Network, network: Network) -> SharedOptimizer:
        self._copies += _beyond(copy, own.variables)
        self._originals += _beyond(network, shared.variables)
        originals = dict(zip(map(id, self._copies), self._originals, strict=True))
        return SharedOptimizer(own.variables, [originals[id(each)] for each in own.variables], shared)


def _beyond(network: Network, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    within = {id(each.value) for each in network.variables}
    return [each for each in variables if id(each) not in within]
