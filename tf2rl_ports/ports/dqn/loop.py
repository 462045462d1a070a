"""The order of events in DQN's origin and in its older episodic program, and their TensorBoard tags."""

import collections
from typing import Any

from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.loops.off_policy import OffPolicyLoop
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl.schedules import linear
from tf2rl_ports.run.run import Run

_TAGS = {"td_target": "agent/mean_td_target", "q": "agent/mean_q_t", "next_q": "agent/mean_q_tp1"}
_STOCK = {"loss", "td_loss", "td_error", *_TAGS}


class StepLoop(OffPolicyLoop[DQNSettings]):
    agent: DQN
    saved = (*OffPolicyLoop.saved, "episode_actions")  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.agent.target_period = None  # The origin counts its syncs in steps, not in updates.
        if self.settings.decay_unit == "episodes":
            self.agent.epsilon = lambda _: episodic_epsilon(self.settings, self.episodes_done)
        self.episode_actions = collections.deque[int]()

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
            self.episode_actions.clear()

    def learning_rate_at(self, agent_steps: int) -> float | None:
        if (final := self.settings.final_learning_rate) is None:
            return self.agent.learning_rate
        return linear(self.settings.learning_rate, final, self.settings.num_frames, agent_steps)

    def horizon(self, now: int) -> int:
        return min(super().horizon(now), now + 1 + -(now + 1) % self.settings.sync_freq)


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


def log_update(run: Run, metrics: dict[str, float], epsilon: float) -> None:
    tags = {"agent/loss_td_error": metrics.get("td_loss", metrics["loss"])}
    tags |= {tag: metrics[name] for name, tag in _TAGS.items() if name in metrics}
    if "q" in metrics and "next_q" in metrics:
        tags["agent/mean_diff_q_tp1_q_t"] = metrics["next_q"] - metrics["q"]
    tags["train/Eps"] = epsilon
    run.log(tags | _further(run, metrics))


def log_episodic_update(
    run: Run, agent: DQN, metrics: dict[str, float], reward: float, episodes: int
) -> None:
    scalars, histograms = {"loss": metrics.get("td_loss", metrics["loss"])}, {}
    if (losses := agent.latest.get("td_loss")) is not None:
        histograms["loss_hist"] = losses
    if (q := agent.latest.get("q")) is not None:
        scalars |= {"mean_q_value": q.mean(), "var_q_value": q.var(), "max_q_value": q.max()}
        histograms["q_values_hist"] = q
    gradients = agent.latest.get("gradients", ())
    for weight, gradient in zip(agent.model.trainable_variables, gradients, strict=False):
        histograms[f"{weight.path}/gradient"] = gradient
    for name, values in histograms.items():
        run.board.histogram(f"DQN_main/{name}", values, run.agent_steps)
    tags = {f"DQN_main/{name}": value for name, value in scalars.items()}
    # The origin's `episode_length` is really the number of episodes.
    run.log({**tags, "episode_reward": reward, "episode_length": episodes, **_further(run, metrics)})


def _further(run: Run, metrics: dict[str, float]) -> dict[str, float]:
    """A subclass's further metrics keep their names. With one or a user's network, the loss may exceed the TD loss."""
    settings = run.config.settings
    known = _STOCK - {"loss"} if settings.agent or settings.network else _STOCK
    return {name: value for name, value in metrics.items() if name not in known}
