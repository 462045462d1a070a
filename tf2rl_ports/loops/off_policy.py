"""The off-policy loop: one environment, a replay, and updates on samples of it."""

import collections
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.envs.make import protocol_of
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.envs.stages import stack_depth
from tf2rl_ports.errors import require_finite
from tf2rl_ports.loops.ahead import LearningAhead
from tf2rl_ports.loops.base import EvaluationSchedule, Loop
from tf2rl_ports.loops.bursts import burst, can_burst, mean_of
from tf2rl_ports.loops.settings import OffPolicySettings
from tf2rl_ports.policy.policy import own_action
from tf2rl_ports.rl.prioritised_replay import ReplayByPriority
from tf2rl_ports.rl.replay import Layout
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State

S = TypeVar("S", bound=OffPolicySettings)


def replay_layout(env: gym.Env) -> Layout:
    spaces = Spaces.of(env)
    observation = spaces.observation
    actions = spaces.action_shape, spaces.action_dtype
    return Layout(observation.shape, observation.dtype, stack_depth(env), *actions)


@dataclass
class LivedEpisode:
    """An episode as the agent lives it: on Atari one life, with clipped rewards."""

    reward: float = 0.0
    steps: int = 0
    seconds: float = 0.0


class OffPolicyLoop(Loop, Generic[S]):
    """A port whose origin has another order of events overrides `step`."""

    saved = ("explore_rng", "replay_rng", "episodes_done", "recent_rewards", "reward_normalizer")
    updates_regularly = True
    """Whether, once it has begun to, `step` makes one update every `train_freq` steps."""
    waits_for_episodes = True
    """Whether evaluations, and the end of the run, wait for the episode's end."""

    def __init__(
        self, settings: S, agent: Agent, env: gym.Env, explore_rng: Any = None, replay_rng: Any = None
    ) -> None:
        episodes = settings.periodic_eval_episodes, settings.num_eval_episodes
        schedule = EvaluationSchedule(settings.eval_interval, *episodes, self.waits_for_episodes)
        super().__init__(agent, schedule)
        self.settings = settings
        self.explore_rng = explore_rng or stream(settings.seed, "explore")
        self.replay_rng = replay_rng or stream(settings.seed, "replay")
        self.player = Player(env, derived_seed(settings.seed, "environment"))
        layout = replay_layout(env)
        self.replay = settings.replay(settings.memory_size, layout, settings.gamma, settings.n_step)
        self.replay.begin_episode(self.player.observation)
        self.reward_normalizer = RewardNormalizer.if_asked(protocol_of(env), settings.gamma)
        self.episode, self.episodes_done, self._episode_began = LivedEpisode(), 0, time.monotonic()
        self.recent_rewards: collections.deque[float] = collections.deque(maxlen=settings.interval_MAR)
        self.ahead: LearningAhead | None = None
        self._bursts = False

    def step(self, run: Run) -> None:
        """One agent step, and the learning that follows it."""
        ended = self.play(run, self.explore(run))
        if run.agent_steps > self.settings.hot_start and run.agent_steps % self.settings.train_freq == 0:
            run.log(self.update(run))
        if ended:
            self.recent_rewards.append(ended.reward)
            self.log_episode(run, ended)

    def explore(self, run: Run) -> Any:
        self.agent.agent_steps = run.agent_steps
        return own_action(self.agent, self.player.observation, self.explore_rng)

    def play(self, run: Run, action: Any) -> LivedEpisode | None:
        """Takes and stores one step. If that ends the episode, begins the next and returns the one that ended."""
        observation, reward, terminated, truncated = self.player.step(action)
        learnt = self.reward_normalizer(reward, terminated or truncated) if self.reward_normalizer else reward
        self.episode.reward += reward
        self.episode.steps += 1
        self.replay.add(action, learnt, observation, self.is_terminal(terminated, truncated))
        self.agent.agent_steps = run.agent_steps = run.agent_steps + 1
        if not (terminated or truncated):
            return None
        for game in self.player.reset():
            run.record_game(game)
        self.episodes_done += 1
        self.episode.seconds = time.monotonic() - self._episode_began
        ended = self.episode
        self.begin_episode()
        return ended

    def update(self, run: Run, count: int = 1) -> dict[str, float]:
        """Updates on `count` samples of the replay. Returns the means of their metrics."""
        agent, size = self.agent, self.settings.batch_size
        agent.learning_rate = self.learning_rate_at(run.agent_steps)
        if self.ahead:
            metrics = self.ahead.take(run.agent_steps)
        elif self._bursts and count > 1:
            rows = np.arange(count * size).reshape(count, size)
            metrics = burst(agent, self.replay.sample(rows.size, self.replay_rng), rows)
        else:
            each_update = []
            for _ in range(count):
                each_update.append(agent.update(self.replay.sample(size, self.replay_rng)))
                if isinstance(self.replay, ReplayByPriority):
                    self.replay.reprioritise(agent.latest["td_error"])
            metrics = mean_of(each_update)
        require_finite(metrics["loss"])
        run.updates += count
        return metrics

    def learning_rate_at(self, agent_steps: int) -> float | None:
        return self.agent.learning_rate

    def is_terminal(self, terminated: bool, truncated: bool) -> bool:
        """Whether no value follows the step."""
        return terminated or (truncated and self.settings.timeout_is_terminal)

    def begin_episode(self) -> None:
        self.replay.begin_episode(self.player.observation)
        self.agent.reset()
        self.episode, self._episode_began = LivedEpisode(), time.monotonic()

    def log_episode(self, run: Run, episode: LivedEpisode) -> None:
        tags = {"train/reward": episode.reward, "train/exec_time": episode.seconds}
        if run.agent_steps > self.settings.hot_start and self.recent_rewards:
            tags["train/MAR"] = sum(self.recent_rewards) / len(self.recent_rewards)
        run.log(tags)

    def horizon(self, now: int) -> int:
        """The first step after which anything but an update may touch the networks, or the run may end."""
        if self.schedule.is_due(now):
            return now
        end, interval = self.settings.steps or self.settings.num_frames, self.schedule.interval
        return min(end, now + interval - now % interval) if interval else end

    def advance(self, run: Run) -> None:
        if self.ahead:
            self.ahead.advance(run)
        else:
            self.step(run)

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        agent = self.agent
        if not run.resumed:
            rows = "".join(f"\n| {name} | {value} |" for name, value in run.config.bindings().items())
            run.board.text("Hyper-params", f"| Item | Value |\n|---|---|{rows}", step=0)
        if isinstance(self.replay, ReplayByPriority):
            agent.details = (*agent.details, "td_error")
        elif self.updates_regularly and type(self).step.__module__.startswith("tf2rl_ports."):
            self.ahead = LearningAhead.if_it_pays(self)
        elif agent.use_xla and not agent.target_period:
            self._bursts = can_burst(agent, self.replay.layout.blank_batch(self.settings.batch_size))
        # NumPy's idle threads would spin on the learner's core.
        with threadpool_limits(1 if self.ahead else None, "blas"):
            yield

    def may_evaluate(self, run: Run) -> bool:
        return self.episode.steps == 0 or not self.waits_for_episodes

    def is_finished(self, run: Run) -> bool:
        return run.agent_steps >= self.settings.num_frames and self.may_evaluate(run)

    def state(self) -> State:
        parts = {"player": self.player.state(), "replay": self.replay.state()}
        return {**super().state(), **parts, "episode": [self.episode.reward, self.episode.steps]}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.episode = LivedEpisode(*state["episode"])
        has_replay = self.replay.restore(state["replay"])
        if not self.player.restore(state["player"]):
            self.begin_episode()
        elif not has_replay:
            self.replay.begin_episode(self.player.observation)

    def close(self) -> None:
        if self.ahead:
            self.ahead.close()
        self.player.close()
