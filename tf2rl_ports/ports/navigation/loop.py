"""What a worker of nav_a3c or of nav_dqn does again and again, and the loop that counts and logs those cycles."""

import contextlib
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.agents.nav_a3c import NavA3C
from tf2rl_ports.agents.nav_dqn import NavDQN
from tf2rl_ports.agents.nav_observations import with_histories
from tf2rl_ports.envs.player import Player
from tf2rl_ports.errors import BadInput, require_finite
from tf2rl_ports.loops.asynchronous import AsynchronousLoop
from tf2rl_ports.loops.base import EvaluationSchedule, Saved
from tf2rl_ports.loops.bursts import mean_of
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.policy.policy import own_action
from tf2rl_ports.ports.navigation.settings import A3CSettings, DQNSettings, NavigationSettings
from tf2rl_ports.ports.navigation.tasks import Task
from tf2rl_ports.rl.returns import discounted_returns
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.rl.transitions import Transitions, WeightedTransitions
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State

A = TypeVar("A", bound=Agent)
S = TypeVar("S", bound=NavigationSettings)

_STEPS_PER_LOG = 1000


class Cycle(NamedTuple):
    steps: int
    metrics: list[dict[str, float]]
    """Those of each update."""
    episode_is_over: bool


class Worker(Saved, ABC, Generic[A, S]):
    """Plays one task, with an agent, an environment and a random stream of its own."""

    saved: ClassVar[tuple[str, ...]] = ("player", "rng")
    max_value = -math.inf
    """The largest value that a critic has given in this episode."""

    def __init__(self, settings: S, agent: A, task: Task, player: Player, rng: np.random.Generator) -> None:
        self.settings, self.agent, self.task, self.player, self.rng = settings, agent, task, player, rng
        self.update: Callable[[Any], dict[str, float]] = agent.update

    @abstractmethod
    def cycle(self, global_step: int) -> Cycle:
        """Plays one rollout with the newest shared weights, and applies what it learnt to them."""


class A3CWorker(Worker[NavA3C, A3CSettings]):
    saved = (*Worker.saved, "max_value")

    def cycle(self, global_step: int) -> Cycle:
        agent, player, settings = self.agent, self.player, self.settings
        observations, actions, rewards = [], [], list[float]()
        terminated = truncated = False
        agent.synchronize()
        while len(rewards) < settings.rollout_length and not (terminated or truncated):
            observations.append(player.observation)
            actions.append(own_action(agent, player.observation, self.rng))
            self.max_value = max(float(self.max_value), agent.latest_value)
            _, reward, terminated, truncated = player.step(actions[-1])
            rewards.append(reward)

        is_final = terminated or (truncated and not settings.bootstrap_at_cap)
        bootstrap = 0.0 if is_final else agent.logits_and_value(player.observation)[1]
        limit = settings.reward_clip or math.inf
        returns = discounted_returns(np.clip(rewards, -limit, limit), settings.gamma, bootstrap)
        metrics = self.update(Rollout(observations, actions, returns))
        return Cycle(len(actions), [metrics], terminated or truncated)


class Memory:
    """A worker's ring of transitions. A history is stored as its frame numbers: 16 bytes in place of 32 KB."""

    def __init__(self, capacity: int, history_length: int) -> None:
        frames = ("i4", (history_length,))
        row = [
            ("frames", *frames),
            ("action", "i4"),
            ("reward", "f4"),
            ("next_frames", *frames),
            ("terminal", "?"),
        ]
        self.rows: Any = np.zeros(capacity, row)
        self.stored = 0

    def __len__(self) -> int:
        return min(self.stored, len(self.rows))

    def add(self, *transition: Any) -> None:
        self.rows[self.stored % len(self.rows)] = transition
        self.stored += 1

    def state(self) -> State:
        columns = [self.rows[name][: len(self)].copy() for name in self.rows.dtype.names]
        return {"stored": self.stored, "columns": columns}

    def restore(self, state: State) -> None:
        self.stored = state["stored"]
        for name, saved in zip(self.rows.dtype.names, state["columns"], strict=True):
            self.rows[name][: len(self)] = saved


class DQNWorker(Worker[NavDQN, DQNSettings]):
    """It has a memory and a target network of its own."""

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
        rows, now, scene = self.memory.rows[self.choose_slots()], self.player.observation, self.task.scene
        return Transitions(
            observation=with_histories(now, scene.stack(rows["frames"])),
            action=rows["action"],
            reward=rows["reward"],
            next_observation=with_histories(now, scene.stack(rows["next_frames"])),
            discount=self.settings.gamma * ~self.settings.terminal_flags(rows["terminal"], latest_is_final),
        )

    def choose_slots(self) -> np.ndarray:
        return self.rng.integers(len(self.memory), size=self.settings.batch_size)


class NavigationLoop(AsynchronousLoop[Worker[Any, Any]]):
    """All workers count towards one global step."""

    def __init__(self, settings: NavigationSettings, agent: Agent, workers: Sequence[Worker]) -> None:
        schedule = EvaluationSchedule(settings.eval_interval, settings.eval_episodes, settings.eval_episodes)
        super().__init__(agent, schedule, workers, settings.threads, settings.stall_seconds)
        self.settings, self._last_step = settings, settings.steps or settings.max_steps
        self._unlogged: list[dict[str, float]] = []

    def cycle(self, run: Run, index: int) -> bool:
        worker, began = self.workers[index], run.agent_steps
        if began >= self._last_step:
            return False
        worker.agent.agent_steps, worker.agent.learning_rate = began, self.settings.learning_rate(began)
        steps, metrics, episode_is_over = worker.cycle(began)
        require_finite(metrics[-1]["loss"])
        with self.counting:
            run.agent_steps, run.updates = run.agent_steps + steps, run.updates + len(metrics)
            if episode_is_over:
                self._next_episode(run, index, began)
            self._unlogged += metrics
            if run.agent_steps % _STEPS_PER_LOG < steps:
                self._log_metrics(run)
        return True

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        with super().running(run):
            yield
        self._log_metrics(run)

    def may_evaluate(self, run: Run) -> bool:
        """At the last step, the closing evaluation follows."""
        return run.agent_steps < self._last_step

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        """The origin has no tag for it."""

    def adopt_weights(self) -> None:
        for agent in (self.agent, *(worker.agent for worker in self.workers)):
            agent.reset_targets()

    def state(self) -> State:
        return {**super().state(), "scenes": self._fingerprints()}

    def restore(self, state: State) -> None:
        for name, (checksum, sample) in self._fingerprints().items():
            saved_checksum, saved_sample = state["scenes"][name]
            if checksum != saved_checksum or not np.allclose(sample, saved_sample, atol=1e-2):
                raise BadInput(
                    f"The scene {name} in {self.settings.scene_dir} is not the one that this run was trained "
                    "on. Put that file back, or start a new run in another folder."
                )
        super().restore(state)

    def _next_episode(self, run: Run, index: int, began: int) -> None:
        worker = self.workers[index]
        worker.agent.reset()
        (episode,), task = worker.player.reset(), worker.task.name
        run.record_game(episode, index, task)
        tags = {f"{task}/Episode_Reward": episode.score, f"{task}/Episode_Length": episode.length}
        if worker.max_value > -math.inf:
            tags[f"{task}/Episode_Max_Q"], worker.max_value = worker.max_value, -math.inf
        run.board.scalars(tags, began)

    def _log_metrics(self, run: Run) -> None:
        """The means over all workers' updates since the last time."""
        if self._unlogged:
            run.log(mean_of(self._unlogged))
            self._unlogged = []

    def _fingerprints(self) -> dict[str, tuple[int, np.ndarray]]:
        """The graph's checksum, and some features: their last bits may differ where the room was made anew."""
        scenes = {worker.task.scene_name: worker.task.scene for worker in self.workers}
        return {
            name: (zlib.crc32(scene.graph.tobytes(), scene.features.shape[1]), scene.features[0, 0, :256])
            for name, scene in scenes.items()
        }
