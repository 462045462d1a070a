"""A worker's agent with the tricks: shared weights, embeddings that are computed once, and factored gradients.

The loops and the losses are the plain ones. A loss is given the outputs that acting has mostly paid for.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics
from tf2rl_ports.agents.nav_a3c import NavA3C, Rollout
from tf2rl_ports.agents.nav_dqn import NavDQN, WeightedTransitions
from tf2rl_ports.compute.compiled import spec_of
from tf2rl_ports.envs.player import Player
from tf2rl_ports.ports.navigation.fast.gradients import Gradient, clipped_gradient
from tf2rl_ports.ports.navigation.fast.shared_model import SceneModel
from tf2rl_ports.ports.navigation.scenes.graph import ACTIONS

# What a loss finds in the place of a batch's observations.
_OBSERVATIONS, _NEXT_OBSERVATIONS = object(), object()


class FastAgent(Agent):
    """Serves one worker's loop: it is asked about the player's present observation, within `synchronized`."""

    def attach(self, scene: SceneModel, player: Player, rows: int, clip_norm: float) -> None:
        """`model` must be `scene.network`, and a batch has at most `rows`."""
        self._scene, self._player, self._rows, self._clip_norm = scene, player, rows, clip_norm
        if scene.gradient is None:
            scene.gradient = scene.compile_gradient(self._gradient, self._signature())

    @contextlib.contextmanager
    def synchronized(self) -> Iterator[None]:
        """Updates wait for the end of the block, as the weights must not change under any thread's rollout."""
        self._known: dict[bytes, tuple[np.ndarray, ...]] = {}
        self._embeddings: list[np.ndarray] = []
        self._pending: list[Gradient] = []
        with self._scene.steady():
            self._goal = self._scene.embed(self._player.observation["target"])
            yield
        self._scene.apply(self._pending, self.learning_rate or 0.0)

    def outputs(self, observation: Any) -> list[np.ndarray]:
        """A history that a collision repeats is free."""
        if (frames := self._player.info["frames"].tobytes()) not in self._known:
            self._known[frames] = self._scene.forward(observation["history"], self._goal)
        embedding, *outputs = self._known[frames]
        self._embeddings.append(embedding)
        return outputs

    def _signature(self) -> list[tf.TensorSpec]:
        raise NotImplementedError

    def _gradient(self, *arguments: Any) -> tuple[Any, Gradient]:
        raise NotImplementedError

    def _learn(self, rows: int, *arguments: Any) -> dict[str, float]:
        (means, details), gradient = self._scene.gradient(*arguments)
        self._pending.append(gradient)
        self.latest = {name: values[:rows] for name, values in details.items()}
        self.count_updates(1)
        return dict(zip(self._scene.metric_names, means.tolist(), strict=True))

    def _with_outputs(self, **networks: tuple[object, Any]) -> Any:
        """A copy of this agent, each of whose named networks answers one input with outputs that are known."""

        def answering(expected: object, outputs: Any) -> Callable[..., Any]:
            def network(observation: Any, training: bool = False) -> Any:
                if observation is not expected:
                    raise ValueError("This loss needs a further pass of a network: set execution = 'plain'.")
                return outputs

            return network

        agent = copy.copy(self)
        vars(agent).update({name: answering(*known) for name, known in networks.items()})
        return agent

    def _reduced(self, losses: tf.Tensor, metrics: Metrics, real: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Each row's share of the objective, and the metrics' means. `real` is 0 for a row of padding."""
        rows = tf.reduce_sum(real)
        shares = real * losses / (rows if self.reduction == "mean" else 1.0)
        by_row = [tf.reduce_mean(tf.reshape(each, (self._rows, -1)), axis=1) for each in metrics.values()]
        means = tf.stack([*(tf.reduce_sum(real * each) / rows for each in by_row), tf.reduce_sum(shares)])
        self._scene.metric_names = [*metrics, "loss"]
        return shares, (means, {name: metrics[name] for name in self.details})


class FastNavA3C(FastAgent, NavA3C):
    def update(self, batch: Rollout) -> dict[str, float]:  # type: ignore[override]
        # A short rollout is padded with steps of no weight, so that one compiled shape serves all.
        rows, target = len(batch.action), batch.observation[0]["target"]
        padding = self._rows - rows
        stacks = [*(each["history"] for each in batch.observation), *[target] * (padding + 1)]
        embeddings = [*self._embeddings[:rows], *[self._goal] * (padding + 1)]
        columns = ([*column, *[0] * padding] for column in (batch.action, batch.returns, [1] * rows))
        return self._learn(rows, stacks, embeddings, *columns)

    def _signature(self) -> list[tf.TensorSpec]:
        scene, rows = self._scene, self._rows
        stacks = [spec_of(scene.stack, rows + 1), spec_of(scene.embedding, rows + 1)]
        return [*stacks, tf.TensorSpec((rows,), tf.int32), *[tf.TensorSpec((rows,))] * 2]

    def _gradient(self, *arguments: Any) -> tuple[Any, Gradient]:
        stacks, embeddings, actions, returns, real = arguments

        def loss(outputs: list[tf.Tensor]) -> tuple[tf.Tensor, Any]:
            agent = self._with_outputs(model=(_OBSERVATIONS, outputs))
            losses, metrics = agent.loss(Rollout(_OBSERVATIONS, actions, returns))
            return self._reduced(losses, metrics, real)

        return clipped_gradient(loss, self.model, stacks, embeddings, self._clip_norm)


class FastNavDQN(FastAgent, NavDQN):
    def attach(self, scene: SceneModel, player: Player, rows: int, clip_norm: float) -> None:
        super().attach(scene, player, rows, clip_norm)
        self._next_q = scene.compile(self._target_values, [spec_of(scene.stack, rows), scene.stack])

    def update(self, batch: WeightedTransitions) -> dict[str, float]:  # type: ignore[override]
        histories, target = batch.observation["history"], batch.observation["target"][0]
        if not self._pending:  # the updates of one cycle differ only in their weights
            self._cycles_next_q = self._next_q(batch.next_observation["history"], target)
        columns = (batch.action, batch.reward, batch.discount, batch.weight)
        return self._learn(self._rows, histories, target, self._goal, self._cycles_next_q, *columns)

    def _target_values(self, next_histories: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        embedded = self.target.embed(tf.concat([next_histories, target[None]], axis=0))
        return self.target.outputs_of(0, embedded[:-1], embedded[-1:], [])[0]

    def _signature(self) -> list[tf.TensorSpec]:
        scene, rows = self._scene, self._rows
        inputs = [spec_of(scene.stack, rows), scene.stack, scene.embedding, tf.TensorSpec((rows, ACTIONS))]
        return [*inputs, tf.TensorSpec((rows,), tf.int32), *[tf.TensorSpec((rows,))] * 3]

    def _gradient(self, *arguments: Any) -> tuple[Any, Gradient]:
        histories, target, goal, next_q, action, reward, discount, weight = arguments
        batch = WeightedTransitions(_OBSERVATIONS, action, reward, _NEXT_OBSERVATIONS, discount, weight)

        def loss(outputs: list[tf.Tensor]) -> tuple[tf.Tensor, Any]:
            agent = self._with_outputs(model=(_OBSERVATIONS, outputs), target=(_NEXT_OBSERVATIONS, next_q))
            losses, metrics = agent.weighted_loss(batch)
            return self._reduced(losses, metrics, tf.ones(self._rows))

        stacks = tf.concat([histories, target[None]], axis=0)
        embeddings = tf.concat([self.model.embed(histories), goal[None]], axis=0)
        return clipped_gradient(loss, self.model, stacks, embeddings, self._clip_norm)
