"""What a worker of nav_dqn does again and again, with a memory and a target network of its own."""

from typing import Any

import numpy as np

from tf2rl_ports.agents.nav_dqn import NavDQN, WeightedTransitions
from tf2rl_ports.agents.nav_observations import with_histories
from tf2rl_ports.policy.own_rule import own_action
from tf2rl_ports.ports.navigation.dqn.memory import Memory
from tf2rl_ports.ports.navigation.settings import DQNSettings
from tf2rl_ports.ports.navigation.worker import Cycle, Worker
from tf2rl_ports.rl import weights
from tf2rl_ports.state import State


class DQNWorker(Worker[NavDQN, DQNSettings]):
    def cycle(self, global_step: int) -> Cycle:
        agent, player, settings = self.agent, self.player, self.settings
        agent.epsilon, steps_before = settings.epsilon(global_step), self.steps
        terminated = truncated = is_final = False
        with self.synchronized():
            while self.steps - steps_before < settings.rollout_length and not (terminated or truncated):
                frames = player.info["frames"]
                action = own_action(agent, player.observation, self.rng)
                _, reward, terminated, truncated = player.step(action)
                is_final = terminated or (truncated and not settings.bootstrap_at_cap)
                self.memory.add(frames, action, reward, player.info["frames"], is_final)
                self.steps += 1

            if settings.sync_rule(steps_before, self.steps, period=settings.target_sync_period):
                agent.sync_target()

            batch = self.sample(is_final)
            metrics = [agent.update(batch._replace(weight=each)) for each in self._weights_of_updates]

        return Cycle(
            self.steps - steps_before, metrics, self.next_episode() if terminated or truncated else []
        )

    def sample(self, latest_is_final: bool) -> WeightedTransitions:
        rows, now = self.memory[self.choose_slots()], self.player.observation
        return WeightedTransitions(
            observation=with_histories(now, self.scene.stack(rows.frames)),
            action=rows.action,
            reward=rows.reward,
            next_observation=with_histories(now, self.scene.stack(rows.next_frames)),
            discount=self.settings.gamma * ~self.settings.terminal_flags(rows.terminal, latest_is_final),
        )

    def choose_slots(self) -> np.ndarray:
        return self.rng.integers(len(self.memory), size=self.settings.batch_size)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        settings = self.settings
        self.memory, self.steps = Memory(settings.memory_size, settings.history_length), 0
        self.agent.target_period = None  # the cycle syncs, by steps
        # The rule weighs the terms of a sum, and the agent takes their mean.
        self._weights_of_updates = settings.batch_updates(settings.batch_size) * settings.batch_size

    def state(self) -> State:
        target_network = weights.values_of(self.agent.target.variables)
        return {
            **super().state(),
            "steps": self.steps,
            "memory": self.memory.state(),
            "target_network": target_network,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.steps = state["steps"]
        self.memory.restore(state["memory"])
        weights.restore(self.agent.target.variables, state["target_network"])
