"""DQN's speed tricks. Each computes what `agent.py` and `loop.py` do, and applies only to the stock agent."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf2rl_ports.compute.passes import leading_convolutions, through_patches
from tf2rl_ports.errors import require_finite
from tf2rl_ports.ports.dqn.agent import DQN
from tf2rl_ports.ports.dqn.ahead import UpdatesAhead
from tf2rl_ports.ports.dqn.loop import StepLoop
from tf2rl_ports.ports.dqn.overlap import UpdateInTwo
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl.transitions import Transitions
from tf2rl_ports.run.run import Run
from tf2rl_ports.training.acting_in_updates import ActsInUpdates, LoopThatActsInUpdates
from tf2rl_ports.training.agent import Metrics
from tf2rl_ports.training.contract import Port


class FastDQN(ActsInUpdates, DQN):
    """On a CPU, game screens also take the distinct-patch pass."""

    in_numpy: Callable[[Any], Any] | None = None
    """Acts in the place of the model while its variables run ahead."""

    def loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        screens = batch.observation.dtype == tf.uint8 and tf.inside_function()
        if screens and not self.xla_suits and leading_convolutions(self.model):
            return DQN.loss(through_patches(self, "model", "target"), batch)
        return super().loss(batch)

    def update(self, batch: Transitions) -> dict[str, float]:
        if not self.overlaps:
            return super().update(batch)
        batch = self.spaces.carry_batch(batch) if self.spaces and not self.in_run else batch
        return self.in_two.apply(self.in_two.compute(batch))

    @property
    def overlaps(self) -> bool:
        """A pass through dropout or batch normalisation would change what acting and checkpoints see."""
        return not self.xla_suits and len(self.devices) == 1 and not self.model.non_trainable_variables

    @functools.cached_property
    def in_two(self) -> UpdateInTwo:
        return UpdateInTwo(self)

    def outputs(self, observation: Any) -> Any:
        return self.in_numpy(observation) if self.in_numpy else super().outputs(observation)


class FastStepLoop(LoopThatActsInUpdates[DQNSettings], StepLoop):
    pass


class StepLoopAhead(StepLoop):
    """`StepLoop`, event for event, with many updates in one compiled call."""

    agent: FastDQN

    def __init__(self, port: Port[DQNSettings], settings: DQNSettings, agent: FastDQN) -> None:
        super().__init__(port, settings, agent)
        self.updates = UpdatesAhead(agent, settings.batch_size)

    def train(self, run: Run) -> None:
        self.updates.read_weights()
        super().train(run)

    def step(self, run: Run) -> None:
        if run.callbacks:  # They may have changed the weights.
            self.updates.read_weights()
        self.agent.in_numpy = self.updates.q_values
        super().step(run)
        # The state is whole, and may be saved or evaluated, only once the loop has caught up with the variables.
        while self.updates.ready and not run.needs_attention():
            super().step(run)
        if dropped := self.updates.drop_untaken():
            self.replay_rng.bit_generator.advance(-dropped * self.settings.batch_size)  # type: ignore[attr-defined]
        self.agent.in_numpy = None

    def update(self, run: Run) -> dict[str, float]:
        if not self.updates.ready:
            last = horizon(self, run.agent_steps)
            steps = range(run.agent_steps, last + 1, self.settings.train_freq)[: UpdatesAhead.MOST]
            later = [step - run.agent_steps for step in steps]
            batches = self.replay.sample_ahead(self.settings.batch_size, later, self.replay_rng)
            count = len(batches.reward) // self.settings.batch_size
            self.updates.compute(Transitions(*batches), [self.learning_rate(step) for step in steps[:count]])
        metrics = self.updates.take()
        require_finite(metrics["loss"])
        run.updates += 1
        return metrics


def horizon(loop: StepLoop, now: int) -> int:
    """The first step after which the target may change, an evaluation may begin or the run may end."""
    settings = loop.settings
    if loop.schedule.is_due(now):
        return now
    marks = [now + -now % period for period in (settings.sync_freq, settings.eval_interval) if period]
    return max(min(*marks, settings.steps or settings.num_frames), now)
