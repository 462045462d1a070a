"""The order of events in DDPG's origin."""

import numpy as np

from tf2rl_ports.loops.off_policy import OffPolicyLoop
from tf2rl_ports.ports.ddpg.settings import DDPGSettings
from tf2rl_ports.run.run import Run


class DDPGLoop(OffPolicyLoop[DDPGSettings]):
    def step(self, run: Run) -> None:
        settings, steps_before = self.settings, run.agent_steps
        action = self.random_action() if steps_before < settings.hot_start else self.explore(run)
        ended = self.play(run, action)
        if steps_before > settings.hot_start and run.agent_steps % settings.train_freq == 0:
            run.log(self.update(run))
        if ended:
            self.recent_rewards.append(ended.reward)
            self.log_episode(run, ended)

    def random_action(self) -> np.ndarray:
        spaces = self.player.spaces
        # The origin samples within the bounds, and the sample is then scaled by them a second time.
        low, high = spaces.action_bounds if self.settings.hot_start_range == "bounds" else (-1, 1)
        return self.explore_rng.uniform(low, high, spaces.action_size)
