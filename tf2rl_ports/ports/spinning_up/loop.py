"""The order of events in Spinning Up's SAC and TD3."""

from tf2rl_ports.loops.off_policy import OffPolicyLoop
from tf2rl_ports.ports.spinning_up.settings import SpinningUpSettings
from tf2rl_ports.run.run import Run


class BurstLoop(OffPolicyLoop[SpinningUpSettings]):
    """Evaluations, and the run's end, do not wait for an episode's."""

    updates_regularly = waits_for_episodes = False

    def step(self, run: Run) -> None:
        settings, steps_before = self.settings, run.agent_steps
        if steps_before <= settings.start_steps:
            action = self.explore_rng.uniform(-1, 1, self.player.spaces.action_size)
        else:
            action = self.explore(run)
        if ended := self.play(run, action):
            self.recent_rewards.append(ended.reward)
            self.log_episode(run, ended)
        if steps_before >= settings.hot_start and steps_before % settings.train_freq == 0:
            run.log(self.update(run, count=settings.train_freq))

    def is_terminal(self, terminated: bool, truncated: bool) -> bool:
        if self.settings.max_ep_len is None:
            return super().is_terminal(terminated, truncated)
        return (terminated or truncated) and self.episode.steps != self.settings.max_ep_len
