"""What a worker of nav_dqn does again and again, with a memory and a target network of its own."""

from typing import Any

import numpy as np

from tf2rl_ports.agents.nav_dqn import NavDQN
from tf2rl_ports.agents.nav_observations import with_histories
from tf2rl_ports.policy.own_rule import own_action
from tf2rl_ports.ports.navigation.dqn.memory import Memory
from tf2rl_ports.ports.navigation.loop import Cycle, Worker
from tf2rl_ports.ports.navigation.settings import DQNSettings
from tf2rl_ports.rl.transitions import Transitions, WeightedTransitions


class DQNWorker(Worker[NavDQN, DQNSettings]):
    saved = (*Worker.saved, "steps", "memory")

    def __init__(self, settings: DQNSettings, *others: Any) -> None:
        super().__init__(settings, *others)
        self.memory, self.steps = Memory(settings.memory_size, settings.history_length), 0
        self.agent.target_period = None  # The cycle syncs, by steps.
        # The rule weighs the terms of a sum, and the agent takes their mean.
        self._importances = settings.batch_updates(settings.batch_size) * settings.batch_size

    def cycle(self, global_step: int) -> Cycle:
        agent, player, settings = self.agent, self.player, self.settings
        steps_before = self.steps
        terminated = truncated = is_final = False
        agent.synchronize()
        while self.steps - steps_before < settings.rollout_length and not (terminated or truncated):
            agent.agent_steps = global_step  # Epsilon stays the same through a rollout.
            frames = player.info["frames"]
            action = own_action(agent, player.observation, self.rng)
            _, reward, terminated, truncated = player.step(action)
            is_final = terminated or (truncated and not settings.bootstrap_at_cap)
            self.memory.add(frames, action, reward, player.info["frames"], is_final)
            self.steps += 1

        if settings.sync_rule(steps_before, self.steps, period=settings.target_sync_period):
            agent.sync_target()

        batch = self.sample(is_final)
        metrics = [self.update(WeightedTransitions(*batch, each)) for each in self._importances]
        return Cycle(self.steps - steps_before, metrics, terminated or truncated)

    def sample(self, latest_is_final: bool) -> Transitions:
        rows, now, scene = self.memory[self.choose_slots()], self.player.observation, self.task.scene
        return Transitions(
            observation=with_histories(now, scene.stack(rows.frames)),
            action=rows.action,
            reward=rows.reward,
            next_observation=with_histories(now, scene.stack(rows.next_frames)),
            discount=self.settings.gamma * ~self.settings.terminal_flags(rows.terminal, latest_is_final),
        )

    def choose_slots(self) -> np.ndarray:
        return self.rng.integers(len(self.memory), size=self.settings.batch_size)
