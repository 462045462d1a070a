"""The order of events in DQN's origin, and in its older episodic program."""

from typing import Any

import numpy as np

from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.loops.off_policy import OffPolicyLoop
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.ports.dqn.tags import log_episodic_update, log_update
from tf2rl_ports.rl.schedules import linear
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State


class StepLoop(OffPolicyLoop[DQNSettings]):
    agent: DQN

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.agent.target_period = None  # The origin counts its syncs in steps, not in updates.
        if self.settings.decay_unit == "episodes":
            self.agent.epsilon = lambda _: episodic_epsilon(self.settings, self.episodes_done)
        self.episode_actions: list[int] = []

    def step(self, run: Run) -> None:
        settings = self.settings
        self.episode_actions.append(int(self.explore(run)))
        ended = self.play(run, self.episode_actions[-1])
        if run.agent_steps > settings.hot_start:
            if run.agent_steps % settings.train_freq == 0:
                log_update(run, self.update(run), self.agent.epsilon)
            if run.agent_steps % settings.sync_freq == 0:
                self.agent.sync_target()
        if ended:
            # The origin's moving average is logged before the episode joins it.
            self.log_episode(run, ended)
            self.recent_rewards.append(ended.reward)
            run.board.histogram("train/taken actions", self.episode_actions, run.agent_steps)
            self.episode_actions = []

    def learning_rate_at(self, agent_steps: int) -> float | None:
        if (final := self.settings.final_learning_rate) is None:
            return self.agent.learning_rate
        return linear(self.settings.learning_rate, final, self.settings.num_frames, agent_steps)

    def horizon(self, now: int) -> int:
        return min(super().horizon(now), now + 1 + -(now + 1) % self.settings.sync_freq)

    def state(self) -> State:
        return {**super().state(), "episode_actions": np.array(self.episode_actions, np.int32)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.episode_actions = state["episode_actions"].tolist()


class EpisodicLoop(StepLoop):
    """One update at each episode's end, and then a sync on a coin flip."""

    updates_regularly = False

    def step(self, run: Run) -> None:
        settings = self.settings
        if ended := self.play(run, self.explore(run)):
            if run.agent_steps > settings.hot_start and len(self.replay) > settings.batch_size:
                self.agent.details = ("td_loss", "td_error", "q", "gradients")
                log_episodic_update(run, self.agent, self.update(run), ended.reward, self.episodes_done)
            if self.explore_rng.random() < settings.sync_probability:
                self.agent.sync_target()

    def is_finished(self, run: Run) -> bool:
        return run.agent_steps >= self.settings.num_frames


def episodic_epsilon(settings: DQNSettings, episodes_done: int) -> float:
    """The origin reads entry `episodes_done - 1` of a table, which for the first episode is the last entry."""
    if episodes_done == 0:
        return settings.eps_end
    return linear(settings.eps_start, settings.eps_end, settings.decay_steps - 1, episodes_done - 1)
